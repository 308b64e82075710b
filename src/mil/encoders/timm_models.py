"""Tile encoders built from timm's architectures."""

import re
from collections.abc import Mapping
from typing import Any, Self

import timm
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from mil.encoders.base import TileEncoder
from mil.encoders.weights import State


class Timm(TileEncoder):
    """Any timm model without its classifier. `options` go to timm, and `prefix` comes off the checkpoint's keys."""

    def __init__(
        self,
        architecture: str,
        options: Mapping[str, Any] | None = None,
        swiglu: bool = False,
        prefix: str = "",
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        gated = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU} if swiglu else {}
        self.net: Any = timm.create_model(architecture, num_classes=0, **{**gated, **(options or {})})
        self.prefix = prefix

    def renamed(self, state: State) -> State:
        classifier = self.net.pretrained_cfg.get("classifier") or ()
        heads = tuple(f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier))
        state = {key.removeprefix(self.prefix): value for key, value in state.items()}
        return {f"net.{key}": value for key, value in state.items() if not key.startswith(heads)}

    def forward(self, images: Tensor) -> Tensor:
        if self.output == "default":
            return self.net(images)
        return self.pooled(self.net.forward_features(images), self.net.num_prefix_tokens)


class TruncatedResNet(Timm):
    """A ResNet up to its third stage, as in CLAM."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.net.layer4 = nn.Identity()

    def renamed(self, state: State) -> State:
        return {key: value for key, value in super().renamed(state).items() if ".layer4." not in key}

    def load(self) -> Self:
        """Each batch norm is folded into the convolution before it, which saves a pass over every feature map."""
        for parent in list(super().load().modules()):
            children = list(parent.named_children())
            for (first, convolution), (second, norm) in zip(children, children[1:]):  # noqa: RUF007
                if isinstance(convolution, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                    setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                    setattr(parent, second, nn.Identity())
        return self


class _ConvolutionalStem(nn.Module):
    def __init__(self, embed_dim: int, **unused: Any) -> None:
        super().__init__()
        self.grid_size = 56, 56
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, embed_dim // 8), (embed_dim // 8, embed_dim // 4)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.proj = nn.Sequential(*layers, nn.Conv2d(embed_dim // 4, embed_dim, 1))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.proj(images).permute(0, 2, 3, 1))


class CTransPath(Timm):
    """A tiny Swin with a convolutional stem (Wang et al., 2022). The authors' own checkpoint loads too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__("swin_tiny_patch4_window7_224", {"embed_layer": _ConvolutionalStem}, **settings)

    def renamed(self, state: State) -> State:
        # timm 0.5 put each downsampling at the end of the stage before.
        shift = any(key.startswith("layers.0.downsample") for key in state)
        return {
            re.sub(r"\d(?=\.downsample)", lambda stage: str(int(stage[0]) + shift), key): value
            for key, value in super().renamed(state).items()
            if not key.endswith(("attn_mask", "relative_position_index")) and not key.startswith("net.head.")
        }
