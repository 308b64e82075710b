"""One slide's tiles, in memory or mapped from the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from mil.errors import InputError
from mil.files import digest


@dataclass(frozen=True)
class Tiles:
    features: np.ndarray  # (N, D), float16 or float32
    coords: np.ndarray | None = None  # (N, 2), top-left x and y
    colors: np.ndarray | None = None  # (N, 3), mean RGB
    slide: np.ndarray | None = None  # (N,), which of a patient's slides each tile is from
    digest: str | None = None  # of the content, if what is derived from it may be cached

    @staticmethod
    def of(features: Any, coords: Any = None) -> "Tiles":
        """From a caller's arrays or tensors, checked."""
        x, where = (
            np.asarray(part.detach().cpu().double() if hasattr(part, "detach") else part)
            for part in (features, () if coords is None else coords)
        )
        if x.ndim not in (1, 2) or not x.size or x.dtype.kind not in "fiu" or not np.isfinite(x).all():
            raise InputError(f"Expected finite features of shape (tiles, width), found {x.dtype} {x.shape}.")
        x = np.array(x, np.float16 if x.dtype == np.float16 else np.float32, order="C", ndmin=2)
        if coords is not None and where.shape != (len(x), 2):
            raise InputError(f"Expected coordinates of shape {(len(x), 2)}, found {where.shape}.")
        return Tiles(x, None if coords is None else where.astype(np.float64))

    def __len__(self) -> int:
        return len(self.features)

    def features_digest(self) -> str:
        """Equal for copies of one slide's features, whatever their files are called."""
        return digest(xxhash.xxh3_128_hexdigest(self.features.data), self.features.shape)

    def take(self, rows: np.ndarray) -> "Tiles":
        coords, colors, slide = (
            None if part is None else part[rows] for part in (self.coords, self.colors, self.slide)
        )
        return Tiles(self.features[rows], coords, colors, slide)


def join(slides: Sequence[Tiles]) -> Tiles:
    """Several slides as one bag."""
    if len(slides) == 1:
        return slides[0]
    coords = [tiles.coords for tiles in slides if tiles.coords is not None]
    digests = [tiles.digest for tiles in slides]
    return Tiles(
        np.concatenate([tiles.features for tiles in slides]),
        np.concatenate(coords) if len(coords) == len(slides) else None,
        slide=np.repeat(np.arange(len(slides)), [len(tiles) for tiles in slides]),
        digest=digest(digests) if all(digests) else None,
    )
