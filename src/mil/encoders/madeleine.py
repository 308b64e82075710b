"""Madeleine (Jaume et al., 2024): four heads of gated attention. Module names follow its checkpoint."""

from typing import Any

import torch
from torch import Tensor, nn

from mil.encoders.base import SlideEncoder

_WIDTH, _HEADS = 512, 4


class _Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_a = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.Tanh())
        self.attention_b = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.Sigmoid())
        self.attention_c = nn.Linear(_WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.attention_c(self.attention_a(x) * self.attention_b(x)).float().softmax(0)
        return (weights * x).sum(0)


class Madeleine(SlideEncoder):
    def __init__(self, **source: Any) -> None:
        super().__init__(**source)
        layers: list[nn.Module] = []
        for width in (_WIDTH, _WIDTH, _WIDTH * _HEADS):
            layers += [nn.Linear(_WIDTH, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.1)]
        heads = nn.ModuleList(_Head() for _ in range(_HEADS))
        self.wsi_embedders: Any = nn.ModuleDict({"pre_attn": nn.Sequential(*layers), "attn": heads})
        self.projector = nn.Linear(_WIDTH * _HEADS, _WIDTH)
        self.token_projector = nn.Linear(_WIDTH * _HEADS, 128)  # unused, but in the checkpoint

    def forward(self, features: Tensor, coords: Tensor, extent: int) -> Tensor:
        by_head = self.wsi_embedders.pre_attn(features).unflatten(1, (_WIDTH, _HEADS)).unbind(2)
        pooled = [head(x) for head, x in zip(self.wsi_embedders.attn, by_head)]
        return self.projector(torch.stack(pooled, 1).flatten())
