"""GigaPath's slide encoder (Xu et al., 2024), without FlashAttention. Module names follow its checkpoint."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.encoders.base import SlideEncoder

_WIDTH, _HEADS = 768, 16
BRANCHES = ((1024, 1), (5792, 2), (32768, 4), (185363, 8), (1048576, 16))  # segment length and dilation
_BLOCK_VALUES = 2**22


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention within each (…, tokens, width), with each query's log-sum-exp as one more channel."""
    step, parts = max(_BLOCK_VALUES // k[..., 0].numel(), 32), []
    for queries in (q * q.shape[-1] ** -0.5).split(step, -2):
        scores = (queries @ k.mT).float()
        top = scores.amax(-1, keepdim=True)
        total = scores.sub_(top).exp_().sum(-1, keepdim=True)
        parts.append(torch.cat([scores.div_(total) @ v, top + total.log()], -1))
    return torch.cat(parts, -2)


def dilated_attention(qkv: Tensor, branches: Sequence[tuple[int, int]] = BRANCHES) -> Tensor:
    """(3, heads, tokens, width) to (heads, tokens, width).

    As in training, padding is not masked, and a segment that its dilation does not divide shifts the next ones.
    """
    _, heads, tokens, width = qkv.shape
    mixed = qkv.new_zeros((heads, tokens, width), dtype=torch.float32)
    total = mixed.new_full((heads, tokens, 1), -torch.inf)
    for length, dilation in branches:
        length = min(length, tokens)
        segments = F.pad(qkv, (0, 0, 0, -tokens % length)).unflatten(2, (-1, length))
        segments = F.pad(segments, (0, 0, 0, -length % dilation))
        found = mixed.new_zeros((*segments.shape[1:-1], width + 1))
        found[..., -1] = -1e8
        for offset in range(dilation):
            own = slice(offset * heads // dilation, (offset + 1) * heads // dilation)
            found[own, :, offset::dilation] = _attend(*segments[:, own, :, offset::dilation])
        values, weight = found.flatten(1, 2)[:, :tokens].split(width, -1)
        total = torch.logaddexp(total, weight)
        mixed.lerp_(values, (weight - total).exp())
    return mixed


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        projections: dict[str, nn.Module] = {
            f"{name}_proj": nn.Linear(_WIDTH, _WIDTH) for name in ("q", "k", "v", "out")
        }
        self.self_attn = nn.ModuleDict(projections | {"inner_attn_ln": nn.LayerNorm(_WIDTH)})
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.ffn = nn.Sequential()
        for name, layer in (
            ("fc1", nn.Linear(_WIDTH, 4 * _WIDTH)),
            ("gelu", nn.GELU()),
            ("ffn_layernorm", nn.LayerNorm(4 * _WIDTH)),
            ("fc2", nn.Linear(4 * _WIDTH, _WIDTH)),
        ):
            self.ffn.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        normed, layers = self.self_attn_layer_norm(x), self.self_attn
        qkv = torch.stack([layers[f"{name}_proj"](normed) for name in "qkv"])
        heard = dilated_attention(qkv.unflatten(2, (_HEADS, -1)).transpose(1, 2)).transpose(0, 1).flatten(1)
        x = x + layers["out_proj"](layers["inner_attn_ln"](heard))
        return x + self.ffn(self.final_layer_norm(x))


def positions(cells: Tensor) -> Tensor:
    """Sines and cosines of each tile's row, then of its column."""
    rates = 10000 ** -torch.arange(_WIDTH // 4, dtype=torch.float64, device=cells.device).div(_WIDTH // 4)
    angles = cells.flip(1)[:, :, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 2).flatten(1).float()


class GigaPath(SlideEncoder):
    """The mean of the last block's tile tokens, normalised: the authors' `last_layer_embed`."""

    def __init__(self, **source: Any) -> None:
        super().__init__(**source)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.patch_embed = nn.ModuleDict({"proj": nn.Linear(1536, _WIDTH)})
        layers = nn.Sequential(*(_Block() for _ in range(12)))
        self.encoder = nn.ModuleDict({"layers": layers, "layer_norm": nn.LayerNorm(_WIDTH)})
        self.norm = nn.LayerNorm(_WIDTH, eps=1e-6)

    def forward(self, features: Tensor, coords: Tensor, extent: int) -> Tensor:
        cells = coords // extent
        order = (cells[:, 1] * (cells[:, 0].max() + 1) + cells[:, 0]).argsort()  # order matters: row by row
        tiles = self.patch_embed["proj"](features[order]) + positions(cells[order])
        return self.norm(self.encoder["layers"](torch.cat([self.cls_token[0], tiles]))[1:].mean(0))
