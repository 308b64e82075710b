"""Layers that several aggregators share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.aggregators.base import Output

_BLOCK_TILES = 2048


def full_precision(x: Tensor) -> Tensor:
    """At least float32."""
    return x if x.dtype == torch.float64 else x.float()


class Dropout(nn.Module):
    """Dropout that draws 8 or 16 random bits a value. On a CPU that is several times faster than torch's."""

    def __init__(self, p: float) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {p}")
        self.p = p
        self.bits = torch.int8 if (p * 256) % 1 == 0 else torch.int16

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        if not x.is_cpu or x.numel() < 1024:
            return F.dropout(x, self.p)
        words = torch.empty(x.numel() * self.bits.itemsize // 8 + 1, dtype=torch.int64).random_(
            -(2**63), None
        )
        levels = 256**self.bits.itemsize
        keep = words.view(self.bits)[: x.numel()].view(x.shape).ge_(round(self.p * levels) - levels // 2)
        return x * keep.to(x.dtype).mul_(1 / (1 - self.p))


def dense(inputs: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, outputs), nn.ReLU(inplace=True), *[Dropout(dropout)] * (dropout != 0)
    )


class GatedAttention(nn.Module):
    """softmax over tiles of w·(tanh(Vx) ⊙ sigmoid(Ux)), with V and U in one matrix (Ilse 2018)."""

    def __init__(self, width: int, hidden: int, branches: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 2 * hidden)
        self.dropout = Dropout(1 - (1 - dropout) ** 2)  # a product survives if both of its gates do
        self.score = nn.Linear(hidden, branches)

    def forward(self, x: Tensor) -> Tensor:
        """(N, width) to weights (branches, N)."""
        if x.is_cpu and len(x) > _BLOCK_TILES:  # blocks keep the temporaries in cache, and reuse their memory
            return over_tiles(torch.cat([self._scores(block) for block in x.split(_BLOCK_TILES)]))
        return over_tiles(self._scores(x))

    def _scores(self, x: Tensor) -> Tensor:
        v, u = self.gates(x).chunk(2, dim=1)
        return self.score(self.dropout(v.tanh() * u.sigmoid()))


def over_tiles(scores: Tensor) -> Tensor:
    """Scores (N, branches) to weights (branches, N) that sum to 1."""
    return full_precision(scores).t().softmax(1)


def pool(weights: Tensor, x: Tensor) -> Tensor:
    """The weighted sums (branches, width). float16 cannot hold the weights of a large bag."""
    if x.dtype != torch.float16:
        return weights @ x
    with torch.autocast(x.device.type, enabled=False):
        return weights @ x.float()


def xavier(model: nn.Module) -> None:
    """Xavier-normal weights and zero biases, with each gate scaled as a layer of its own."""
    gates = {module.gates for module in model.modules() if isinstance(module, GatedAttention)}
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            for weight in layer.weight.data.chunk(2 if layer in gates else 1):
                nn.init.xavier_normal_(weight)
            nn.init.zeros_(layer.bias)


class AttentionHead(nn.Module):
    """Gated attention pooling, a hidden layer and the logits, all with dropout."""

    def __init__(self, width: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.attention = GatedAttention(width, hidden, dropout=dropout)
        self.hidden = dense(width, hidden, dropout)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Output:
        weights = self.attention(x)
        pooled = pool(weights, x)
        return Output(self.head(self.hidden(pooled))[0], pooled[0], lambda: weights[0])
