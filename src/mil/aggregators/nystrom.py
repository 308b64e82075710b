"""Nyström self-attention (Xiong et al., 2021), arranged so that nothing of size tokens × landmarks is kept."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mil.aggregators.layers import Dropout

_TAPS = 33
_BLOCK = _TAPS - 1
_MANY_LANDMARKS = 96


def _refine(kernel: Tensor, inverse: Tensor, values: Tensor | None = None) -> Tensor:
    """One step Z ← Z(13 − 15A + 7A² − A³)/4 with A = kernel·Z; or that times `values`, from thin products only."""
    if values is None:
        a = kernel @ inverse
        once = inverse @ a
        square = torch.baddbmm(a, a, a, beta=-7)
        return torch.baddbmm(torch.add(inverse, once, alpha=-15 / 13), once, square, beta=3.25, alpha=-0.25)
    result = values
    for constant in (7, 15, 13):
        result = torch.baddbmm(values, kernel, inverse @ result, beta=constant, alpha=-1)
    return inverse @ result / 4


def solve(kernel: Tensor, values: Tensor, iterations: int) -> Tensor:
    """Z @ values, where Z is the paper's iterative pseudo-inverse of `kernel` (heads, m, m)."""
    inverse = kernel.mT / (kernel.sum(-1).max() * kernel.sum(-2).max())
    # With many landmarks these steps would hold more memory than the tiles do, so they are recomputed.
    recompute = kernel.shape[-1] >= _MANY_LANDMARKS and torch.is_grad_enabled()
    for _ in range(iterations - 1):
        inverse = (
            checkpoint(_refine, kernel, inverse, use_reentrant=False, preserve_rng_state=False)
            if recompute
            else _refine(kernel, inverse)
        )
    return _refine(kernel, inverse, values)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(queries[None], keys[None], values[None])[0]


class NystromAttention(nn.Module):
    """Equals `nystrom_attention.NystromAttention` with `width // 2` landmarks."""

    def __init__(self, width: int, heads: int = 8, iterations: int = 6, dropout: float = 0.1) -> None:
        super().__init__()
        inner = heads * max(width // heads, 1)
        self.heads, self.landmarks, self.iterations = heads, max(width // 2, 1), iterations
        self.query, self.key, self.value = (nn.Linear(width, inner, bias=False) for _ in range(3))
        self.residual = nn.Conv2d(heads, heads, (_TAPS, 1), groups=heads, bias=False)
        self.out = nn.Sequential(nn.Linear(inner, width), Dropout(dropout))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, -1)).transpose(0, 1)

    def _prepare(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Tokens padded with zeros at the front, the landmarks' queries and keys, and their kernel."""
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        padded = F.pad(x, (0, 0, -len(x) % self.landmarks, 0))
        segments = padded.unflatten(0, (self.landmarks, -1)).mean(1)
        queries, keys = self._split(self.query(segments)), self._split(self.key(segments))
        return padded, queries, keys, (queries @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1)

    def forward(self, x: Tensor, first_only: bool = False) -> Tensor:
        """(N, width) to the same, or to (1, width) for the first token alone."""
        padded, landmark_queries, landmark_keys, kernel = self._prepare(x)
        keys, values = self._split(self.key(padded)), self._split(self.value(padded))
        summary = solve(kernel, attend(landmark_queries, keys, values), self.iterations)
        first = len(padded) - len(x)
        rows = 1 if first_only else len(x)
        mixed = attend(self._split(self.query(padded[first : first + rows])), landmark_keys, summary)
        local = self._convolve(values[:, first : first + rows + _TAPS // 2])[:, :rows]
        return self.out((mixed + local).transpose(0, 1).flatten(1))

    def _convolve(self, values: Tensor) -> Tensor:
        """Each head's filter along the tokens, as products with blocks of its Toeplitz matrix.

        Convolution kernels are slow for a filter this thin.
        """
        heads, n, width = values.shape
        blocks = -(-n // _BLOCK)
        taps = F.pad(self.residual.weight.view(heads, _TAPS), (_BLOCK - 1, _BLOCK - 1))
        toeplitz = taps.unfold(1, 2 * _BLOCK, 1).flip(1)  # (heads, block, 2 × block)
        padded = F.pad(values, (0, 0, _TAPS // 2, (blocks + 1) * _BLOCK - n - _TAPS // 2))
        columns = padded.view(heads, blocks + 1, _BLOCK, width).transpose(1, 2).flatten(2)
        near, far = toeplitz.chunk(2, dim=2)
        result = torch.baddbmm(near @ columns[..., :-width], far, columns[..., width:])
        return result.view(heads, _BLOCK, blocks, width).transpose(1, 2).flatten(1, 2)[:, :n]

    def first_row(self, x: Tensor) -> Tensor:
        """The first token's attention to each token, averaged over heads."""
        padded, landmark_queries, landmark_keys, kernel = self._prepare(x)
        scale = landmark_keys.shape[-1] ** -0.5
        identity = torch.eye(self.landmarks, dtype=kernel.dtype, device=x.device).expand_as(kernel)
        row = (self._split(self.query(x[:1])) @ landmark_keys.mT * scale).softmax(-1)
        row = row @ solve(kernel, identity, self.iterations)
        heads = zip(row, landmark_queries, self._split(self.key(padded)))
        return torch.cat([r @ (q @ k.t() * scale).softmax(-1) for r, q, k in heads]).mean(0)[-len(x) :]
