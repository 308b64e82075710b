"""The image side of CONCH (Lu et al., 2024): a ViT, and one learned query that attends over its tokens."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.encoders.base import TileEncoder
from mil.encoders.weights import State

_HEADS = 8
_IMAGE_PX = 448


class _Pool(nn.Module):
    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.randn(1, width))
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(context)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.attend(self.ln_q(self.query).expand(len(tokens), -1, -1), self.ln_k(tokens))[:, 0]

    def attend(self, query: Tensor, tokens: Tensor) -> Tensor:
        raise NotImplementedError


class _PoolV1(_Pool):
    def __init__(self, width: int, context: int) -> None:
        super().__init__(width, context)
        self.attn = nn.MultiheadAttention(width, _HEADS, kdim=context, vdim=context, batch_first=True)

    def attend(self, query: Tensor, tokens: Tensor) -> Tensor:
        return self.attn(query, tokens, tokens, need_weights=False)[0]


class _PoolV15(_Pool):
    def __init__(self, width: int, context: int) -> None:
        super().__init__(width, context)
        self.to_q, self.to_out = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.to_kv = nn.Linear(context, 2 * width, bias=False)

    def attend(self, query: Tensor, tokens: Tensor) -> Tensor:
        parts = self.to_q(query), *self.to_kv(tokens).chunk(2, -1)
        q, k, v = (part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in parts)
        return self.to_out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class _Conch(TileEncoder):
    def __init__(self, trunk: nn.Module, pool: _Pool, **settings: Any) -> None:
        super().__init__(**settings)
        self.trunk: Any = trunk
        self.attn_pool_contrast, self.ln_contrast = pool, nn.LayerNorm(pool.query.shape[1])

    def forward(self, images: Tensor) -> Tensor:
        return self.ln_contrast(self.attn_pool_contrast(self.trunk.forward_features(images)))


class ConchV1(_Conch):
    def __init__(self, **settings: Any) -> None:
        trunk = timm.create_model("vit_base_patch16_224", img_size=_IMAGE_PX, num_classes=0)
        super().__init__(trunk, _PoolV1(512, 768), **settings)

    def renamed(self, state: State) -> State:
        """The checkpoint also holds the text model, the captioner and the contrastive projection."""
        wanted = tuple(f"visual.{name}." for name, _ in self.named_children())
        return {key.removeprefix("visual."): value for key, value in state.items() if key.startswith(wanted)}


class ConchV15(_Conch):
    def __init__(self, **settings: Any) -> None:
        trunk = timm.create_model("vit_large_patch16_224", img_size=_IMAGE_PX, init_values=1.0, num_classes=0)
        super().__init__(trunk, _PoolV15(768, 1024), **settings)

    def renamed(self, state: State) -> State:
        """As in Trident: positions go to a 14 × 14 grid, which is enlarged with a tenth of a cell to spare."""
        if "trunk.pos_embed" not in state:
            return state
        positions = timm.layers.resample_abs_pos_embed(
            state["trunk.pos_embed"], [14, 14], interpolation="bilinear", antialias=False
        )
        grid = positions[:, 1:].float().unflatten(1, (14, 14)).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, scale_factor=28.1 / 14, mode="bicubic").flatten(2).transpose(1, 2)
        return state | {"trunk.pos_embed": torch.cat([positions[:, :1].float(), grid], 1)}
