"""CLAM: attention MIL with an instance-level clustering loss (Lu et al., 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.layers import GatedAttention, dense, pool, xavier


class CLAM(Aggregator):
    """`branch_per_class` makes it CLAM-MB. `subtyping=None` means: when there are over two classes."""

    replayable = True

    def __init__(
        self,
        width: int,
        outputs: int,
        branch_per_class: bool = False,
        gate: int = 256,
        dropout: float = 0.0,
        instance_weight: float = 0.3,
        instances: int = 8,
        subtyping: bool | None = None,
    ) -> None:
        super().__init__()
        hidden = max(width // 2, 1)
        self.instance_weight, self.instances = instance_weight, instances
        self.subtyping = outputs > 2 if subtyping is None else subtyping
        self.tiles = dense(width, hidden, dropout)
        self.attention = GatedAttention(hidden, gate, outputs if branch_per_class else 1, dropout)
        self.head = nn.Linear(hidden, outputs)  # with a branch per class, row c is class c's own head
        self.instance_heads = nn.ModuleList(nn.Linear(hidden, 2) for _ in range(outputs))
        xavier(self)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x = self.tiles(bag.features)
        weights = self.attention(x)
        pooled = pool(weights, x)
        logits = (pooled * self.head.weight).sum(1) + self.head.bias
        weights = weights.expand(len(logits), -1)
        losses = {}
        if objective and objective.label is not None and self.instance_weight and len(x) > 1:
            losses["instance"] = self.instance_weight * self._instance_loss(
                x, weights.detach(), objective.label
            )
        task_weight = 1 - self.instance_weight if losses else 1.0
        return Output(logits, pooled.flatten(), lambda: weights[logits.argmax()], losses, task_weight)

    def _instance_loss(self, x: Tensor, weights: Tensor, label: int) -> Tensor:
        k = min(self.instances, len(x) // 2)
        # One stable ranking keeps the most and the least attended apart even where weights tie.
        order = weights[label].argsort(descending=True, stable=True)
        others = [other for other in range(len(weights)) if other != label and self.subtyping]
        rows = torch.cat([order[:k], order[-k:], *(weights[other].topk(k).indices for other in others)])
        own, *rest = x.index_select(0, rows).split([2 * k] + [k] * len(others))
        targets = (torch.arange(2 * k, device=x.device) < k).long()
        loss = F.cross_entropy(self.instance_heads[label](own), targets)
        for other, picked in zip(others, rest):
            loss = loss + F.cross_entropy(self.instance_heads[other](picked), targets[k:])
        return loss / (1 + len(others))
