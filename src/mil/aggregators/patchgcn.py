"""Patch-GCN (Chen et al., 2021)."""

import torch
from torch import Tensor, nn

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.geometric import gnn
from mil.aggregators.graphs import SpatialGraph, edge_index, neighbour_sum
from mil.aggregators.layers import AttentionHead, Dropout, dense, full_precision

_SAFE_RANGE = 60  # exp(±30) and its square fit in float32 and bfloat16


class SoftmaxConv(gnn.GENConv):
    """GENConv on one of our graphs. A message depends on its sender alone, so the softmax over a
    tile's neighbours is a ratio of two neighbour sums."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, aggr="softmax", t=1.0, learn_t=True, num_layers=2, norm="layer")

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        messages = x.relu() + self.eps
        scores = full_precision(messages) * self.aggr_module.t
        # The sums share one shift, which is exact only while exp stays in range. Past it, and where
        # checking would make the host wait for a device, torch-geometric shifts each tile's own scores.
        if x.is_cpu and x.dtype != torch.float16:
            low, high = (float(end) for end in scores.detach().aminmax())
            if high - low < _SAFE_RANGE:
                weights = scores.sub_((low + high) / 2).exp_().to(x.dtype)
                total = neighbour_sum(graph, weights).clamp_min(1e-16)  # a lone tile has no neighbour
                return self.mlp(torch.addcdiv(x, neighbour_sum(graph, weights * messages), total))
        return super().forward(full_precision(x), edge_index(graph, len(x)))


class PatchGCN(Aggregator):
    """Graph convolutions over neighbouring tiles, with attention pooling of every layer's state."""

    replayable = True

    def __init__(
        self,
        width: int,
        outputs: int,
        hidden: int = 128,
        layers: int = 3,
        neighbours: int = 8,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        self.derivation = SpatialGraph(neighbours)
        joined = hidden * (layers + 1)
        self.tiles = dense(width, hidden, dropout)
        self.convolutions = nn.ModuleList(SoftmaxConv(hidden) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(layers - 1))
        self.dropout = Dropout(0.1)
        self.join = dense(joined, joined, dropout)
        self.readout = AttentionHead(joined, joined, outputs, dropout)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        first, *rest = self.convolutions
        states = [self.tiles(bag.features)]
        states.append(first(states[0], bag.derived))
        for convolution, norm in zip(rest, self.norms):
            states.append(self.dropout(states[-1] + norm(convolution(states[-1], bag.derived)).relu_()))
        return self.readout(self.join(torch.cat(states, 1)))
