"""DeepGraphConv (Li et al., 2018), with GIN layers as in the Patch-GCN paper's version of it."""

from torch import Tensor, nn
from torch.nn import functional as F

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.geometric import gnn
from mil.aggregators.graphs import FeatureGraph, neighbour_sum
from mil.aggregators.layers import AttentionHead


class SumConv(gnn.GINConv):
    """GINConv on one of our graphs. Its first linear layer commutes with the sum, so it goes first."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(
            nn.Sequential(nn.Linear(inputs, width), nn.ReLU(inplace=True), nn.Linear(width, width))
        )

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        first, activation, second = self.nn
        x = F.linear(x, first.weight)
        return second(activation(neighbour_sum(graph, x).add_(x).add_(first.bias.to(x.dtype))))


class DeepGraphConv(Aggregator):
    """Graph convolutions over tiles that look alike, then attention pooling. Needs no coordinates."""

    replayable = True

    def __init__(
        self,
        width: int,
        outputs: int,
        hidden: int = 256,
        layers: int = 3,
        neighbours: int = 8,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        self.derivation = FeatureGraph(neighbours)
        self.convolutions = nn.ModuleList(
            SumConv(hidden if layer else width, hidden) for layer in range(layers)
        )
        self.readout = AttentionHead(hidden, hidden, outputs, dropout)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x = bag.features
        for convolution in self.convolutions:
            x = convolution(x, bag.derived).relu_()
        return self.readout(x)
