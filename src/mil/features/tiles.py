"""One slide's tiles, in memory or mapped from the store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mil.files import digest


@dataclass(frozen=True)
class Tiles:
    features: np.ndarray  # (N, D), float16 or float32
    coords: np.ndarray | None = None  # (N, 2), top-left x and y
    colors: np.ndarray | None = None  # (N, 3), mean RGB
    slide: np.ndarray | None = None  # (N,), which of a patient's slides each tile is from
    digest: str | None = None  # of the content, if what is derived from it may be cached

    def __len__(self) -> int:
        return len(self.features)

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
