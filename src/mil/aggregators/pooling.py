"""A linear head on pooled features: the floor that every other aggregator should beat."""

from torch import Tensor, nn

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.features.derived import Max, Mean


class Pooling(Aggregator):
    """The pooled vector is cached, so a step costs the same for any number of tiles."""

    reads_tiles = False
    replayable = True

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, outputs)
        nn.init.zeros_(self.head.weight)  # a lone linear layer needs no noise, and is slow to forget it

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        pooled = bag.derived.to(self.head.weight.dtype)
        logits = self.head(pooled)

        def attention() -> Tensor:
            """How much each tile adds to the largest logit, against the other logits."""
            weight = self.head.weight
            direction = weight[logits.argmax()] - (weight.mean(0) if len(weight) > 1 else 0)
            return self.shares(bag.features, pooled) @ direction

        return Output(logits, pooled, attention)

    def shares(self, features: Tensor, pooled: Tensor) -> Tensor:
        """Each tile's part of the pooled vector."""
        raise NotImplementedError


class MeanPooling(Pooling):
    derivation = Mean()

    def shares(self, features: Tensor, pooled: Tensor) -> Tensor:
        return features / len(features)


class MaxPooling(Pooling):
    derivation = Max()

    def shares(self, features: Tensor, pooled: Tensor) -> Tensor:
        return features * (features == pooled.to(features.dtype))
