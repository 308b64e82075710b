"""Pictures of a slide's tiles, pixel for pixel where they lie."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from mil.features.folders import thumbnail_path
from mil.features.formats import About
from mil.features.tiles import Tiles

_CARD_PX = 256


def tile_extent(coords: np.ndarray, about: About) -> float:
    """A tile's side as the file states it, or else the usual step between neighbours in a row or column."""
    if about.tile_extent:
        return about.tile_extent
    steps = []
    for along, across in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    found, counts = np.unique((every := np.concatenate(steps))[every > 0], return_counts=True)
    return float(found[counts.argmax()]) if len(found) else 256.0


def painted(
    coords: np.ndarray, extent: float, values: np.ndarray, area: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """An image (height, width) of `size` that spans `area`, holding each tile's value.

    Overlapping tiles are averaged, and pixels under none are NaN. Each edge is scaled on its own, so
    nothing drifts towards the far corner.
    """
    scale = np.array(size) / area
    low = np.clip(np.rint(coords * scale), 0, np.array(size) - 1).astype(int)
    high = np.clip(np.rint((coords + extent) * scale), low + 1, size).astype(int)
    sums = np.zeros((2, size[1] + 1, size[0] + 1))
    for x, y, sign in ((low, low, 1), (high, low, -1), (low, high, -1), (high, high, 1)):
        for plane, amount in zip(sums, (values, np.ones(len(values)))):
            np.add.at(plane, (y[:, 1], x[:, 0]), sign * amount)
    total, covering = sums.cumsum(1).cumsum(2)[:, :-1, :-1]
    return np.asarray(total / np.where(covering > 0.5, covering, np.nan))


def fitted(area: np.ndarray, longest: int) -> tuple[int, int]:
    width, height = np.maximum(np.rint(area * longest / area.max()), 1).astype(int).tolist()
    return width, height


def jpeg(image: Image.Image) -> bytes:
    small, content = image.convert("RGB"), io.BytesIO()
    small.thumbnail((_CARD_PX, _CARD_PX))
    small.save(content, "JPEG", quality=80)
    return content.getvalue()


def card(file: Path, tiles: Tiles, about: About) -> bytes | None:
    """A small picture of a slide: the one that `extract` made, or else its tiles in their mean colours."""
    if thumbnail_path(file).exists():
        with Image.open(thumbnail_path(file)) as image:
            return jpeg(image)
    if tiles.coords is None:
        return None
    coords, extent = tiles.coords - tiles.coords.min(0), tile_extent(tiles.coords, about)
    area = coords.max(0) + extent
    colours = np.tile((200.0, 150.0, 190.0), (len(tiles), 1)) if tiles.colors is None else tiles.colors
    planes = [painted(coords, extent, channel, area, fitted(area, 128)) for channel in colours.T]
    return jpeg(Image.fromarray(np.nan_to_num(np.dstack(planes), nan=255).clip(0, 255).astype(np.uint8)))
