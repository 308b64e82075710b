"""Attention-based MIL (Ilse, Tomczak and Welling, 2018)."""

from torch import nn

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.layers import AttentionHead, GatedAttention, dense, pool, xavier


class ABMIL(Aggregator):
    """Two layers per tile, gated attention and a linear head."""

    replayable = True

    def __init__(
        self, width: int, outputs: int, hidden: int = 512, gate: int = 384, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.tiles = nn.Sequential(dense(width, hidden, dropout), dense(hidden, hidden, dropout))
        self.attention = GatedAttention(hidden, gate, dropout=dropout)
        self.head = nn.Linear(hidden, outputs)
        xavier(self)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x = self.tiles(bag.features)
        weights = self.attention(x)
        pooled = pool(weights, x)
        return Output(self.head(pooled)[0], pooled[0], lambda: weights[0])


class ABMILFC(Aggregator):
    """One layer per tile, and one more after the pooling."""

    replayable = True

    def __init__(
        self, width: int, outputs: int, hidden: int = 512, gate: int = 256, dropout: float = 0.25
    ) -> None:
        super().__init__()
        self.tiles = dense(width, hidden, dropout)
        self.readout = AttentionHead(hidden, gate, outputs, dropout)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        return self.readout(self.tiles(bag.features))
