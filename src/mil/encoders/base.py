"""What every tile encoder and slide encoder provides."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.encoders.weights import State, Weights, identity
from mil.errors import require_number
from mil.files import digest


class Encoder(nn.Module):
    """Building one makes its architecture. It has no `provenance`, and so cannot be used, until `load`."""

    provenance: dict[str, Any]

    def __init__(self, hub: str | None = None, weights: str | None = None, file: str | None = None) -> None:
        super().__init__()
        if not (hub or weights):
            raise ValueError("it needs hub or weights")
        self.weights = Weights(hub, weights and str(weights), file)

    def renamed(self, state: State) -> State:
        """The checkpoint under this module's own keys."""
        return state

    def fill(self) -> None:
        self.weights.fill(self, self.renamed(self.weights.state()))

    def load(self) -> Self:
        self.fill()
        self.provenance = {"weights": identity(self)}
        return self.eval().requires_grad_(False)


class TileEncoder(Encoder):
    """Tiles of `tile_px` at `mpp` are resized to `resize`, cut to their central `crop` and normalised.

    Subclasses implement `forward`, from those images to features (B, D).
    """

    def __init__(
        self,
        tile_px: int = 224,
        mpp: float = 0.5,
        resize: int | None = None,
        crop: int | None = None,
        interpolation: str = "bilinear",
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
        output: str = "default",  # or cls_mean: the class token, then the mean of the patch tokens
        **source: Any,
    ) -> None:
        super().__init__(**source)
        require_number("encoder.tile_px", tile_px, 16, 4096, whole=True)
        require_number("encoder.mpp", mpp, 0.05, 16)
        if interpolation not in ("bilinear", "bicubic") or output not in ("default", "cls_mean"):
            raise ValueError("interpolation is bilinear or bicubic, and output is default or cls_mean")
        self.tile_px, self.mpp, self.interpolation, self.output = tile_px, float(mpp), interpolation, output
        self.resize = resize or tile_px
        self.crop = crop or self.resize
        self.mean, self.std = list(mean), list(std)

    def load(self) -> Self:
        steps = digest(self.resize, self.crop, self.interpolation, self.mean, self.std, self.output)
        super().load().provenance |= {"preprocessing": steps, "mpp": self.mpp, "tile_px": self.tile_px}
        return self

    def resized(self, pixels: np.ndarray) -> Tensor:
        """uint8 (B, side, side, 3) to uint8 (B, 3, crop, crop), with Pillow's filters."""
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        if images.shape[-1] != self.resize:
            images = F.interpolate(images, self.resize, mode=self.interpolation, antialias=True)
        start = round((self.resize - self.crop) / 2)
        return images[..., start : start + self.crop, start : start + self.crop]

    def normalised(self, images: Tensor) -> Tensor:
        # A whole row of pixels at a time: three channels alone would not fill a vector register.
        mean, std = (torch.tensor(part * self.crop, device=images.device) for part in (self.mean, self.std))
        rows = images.permute(0, 2, 3, 1).float().flatten(2).sub_(255 * mean).div_(255 * std)
        return rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)

    def pooled(self, tokens: Tensor, prefix_tokens: int) -> Tensor:
        if self.output == "default":
            return tokens[:, 0]
        return torch.cat([tokens[:, 0], tokens[:, prefix_tokens:].mean(1)], 1)


class SlideEncoder(Encoder):
    """Subclasses implement `forward(features (N, D), coords (N, 2), extent)`, which gives one vector.

    `coords` are int64 in level-0 pixels, and `extent` is a tile's side in them.
    """
