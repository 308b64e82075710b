"""A slide's mosaic of representative tiles, and their barcodes."""

from dataclasses import dataclass

import numpy as np

from mil.features.derived import Derivation
from mil.features.tiles import Tiles

COLOUR_GROUPS = 9
_COMPONENTS = 32


def mosaic(tiles: Tiles, percent: float, seed: int = 0) -> np.ndarray:
    """Rows of the tiles kept: grouped by colour, then spread over each group by position.

    Features stand in for colours or coordinates that the slide lacks.
    """
    if percent >= 100:
        return np.arange(len(tiles))
    from retrieval.yottixel.kmeans import cluster, representatives

    rng = np.random.default_rng(seed)
    colors, places = tiles.colors, tiles.coords
    if colors is None or places is None:
        features = _leading_components(tiles.features, rng)
        colors, places = (features if known is None else known for known in (colors, places))
    groups = cluster(colors, COLOUR_GROUPS, rng)
    kept = []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        kept.append(rows[representatives(places[rows], max(1, int(len(rows) * percent // 100)), rng)])
    return np.sort(np.concatenate(kept))


def _leading_components(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Large bags are clustered in about their first principal components, which is many times faster."""
    x = features.astype(np.float32)
    if min(x.shape) <= 4 * _COMPONENTS:
        return x
    x -= x.mean(0)
    basis, _ = np.linalg.qr(x.T @ (x @ rng.standard_normal((x.shape[1], _COMPONENTS), np.float32)))
    return np.asarray(x @ basis)


def barcodes(features: np.ndarray) -> np.ndarray:
    """(N, words) of uint64. Bit i is 1 where feature i + 1 is less than feature i."""
    packed = np.packbits(features[:, 1:] < features[:, :-1], axis=1)
    words = np.zeros((len(features), max(-(-packed.shape[1] // 8), 1)), np.uint64)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    return words


@dataclass(frozen=True)
class Barcodes(Derivation):
    percent: float = 100
    seed: int = 0

    def __call__(self, tiles: Tiles) -> np.ndarray:
        return barcodes(tiles.features[mosaic(tiles, self.percent, self.seed)])
