"""VarMIL, from DeepSMILE (Schirris et al., 2022)."""

import torch
from torch import nn

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.layers import over_tiles, pool


class VarMIL(Aggregator):
    """A linear head on the attention-weighted mean and variance of the raw features."""

    replayable = True

    def __init__(self, width: int, outputs: int, hidden: int = 512) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1))
        self.head = nn.Linear(2 * width, outputs)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x, n = bag.features, len(bag.features)
        weights = over_tiles(self.attention(x))
        mean = pool(weights, x)
        # Weighted deviations sum to zero, so no gradient reaches the variance through the mean.
        # Leaving it out is exact, spares an N × D backward pass, and avoids the cancellation of raw moments.
        variance = pool(weights, (x - mean.detach()).square_()) * (n / (n - 1) if n > 1 else 0)
        moments = torch.cat([mean, variance], 1)
        return Output(self.head(moments)[0], moments[0], lambda: weights[0])
