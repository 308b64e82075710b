"""TransMIL (Shao et al., 2021)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.layers import dense, full_precision
from mil.aggregators.nystrom import NystromAttention


class Position(nn.Module):
    """The identity plus depthwise 7×7, 5×5 and 3×3 convolutions, folded into one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions: Any = nn.ModuleList(
            nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(side², width) to the same."""
        side, width = math.isqrt(len(x)), x.shape[1]
        large, medium, small = self.convolutions
        kernel = large.weight + F.pad(medium.weight, (1,) * 4) + F.pad(small.weight, (2,) * 4)
        image = x.view(1, side, side, width).permute(0, 3, 1, 2)  # channels-last, with no copy
        with torch.autocast("cpu", enabled=False):  # a CPU's 16-bit depthwise backward pass is the slower one
            bias = large.bias + medium.bias + small.bias
            mixed = F.conv2d(full_precision(image), kernel, bias, padding=3, groups=width)
        return x + mixed.permute(0, 2, 3, 1).reshape(x.shape).to(x.dtype)


class TransMIL(Aggregator):
    """Two Nyström attention layers around a position layer, on tiles folded into a square in file order."""

    order_invariant = False
    replayable = True

    def __init__(self, width: int, outputs: int, dropout: float = 0.1) -> None:
        super().__init__()
        hidden = max(width // 2, 1)
        self.tiles = dense(width, hidden)
        self.token = nn.Parameter(torch.randn(1, hidden))
        self.first_norm, self.second_norm, self.norm = (nn.LayerNorm(hidden) for _ in range(3))
        self.first, self.second = (NystromAttention(hidden, dropout=dropout) for _ in range(2))
        self.position = Position(hidden)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x = self.tiles(bag.features)
        n = len(x)
        x = torch.cat([self.token.to(x.dtype), x, x[: (math.isqrt(n - 1) + 1) ** 2 - n]])
        token, square = (x + self.first(self.first_norm(x))).split([1, len(x) - 1])
        normed = self.second_norm(torch.cat([token, self.position(square)]))
        embedding = self.norm(token + self.second(normed, first_only=True))
        return Output(self.head(embedding)[0], embedding[0], lambda: self.second.first_row(normed)[1 : n + 1])
