"""A slide's tiles in batches, read by threads while the last batch is being encoded."""

from collections.abc import Callable, Iterator

import numpy as np

from mil.hardware import cores
from mil.prefetch import ahead
from mil.slides.slide import Slide
from mil.slides.tiff import tiff_level
from mil.slides.tissue import Grid

_MAX_THREADS = 12
_AGREEMENT = 2  # grey levels by which two JPEG decoders may round differently


def read_tiles[T](
    slide: Slide, grid: Grid, tile_px: int, batch: int, prepare: Callable[[np.ndarray], T]
) -> Iterator[tuple[T, np.ndarray]]:
    """`prepare(pixels)` and the tiles' mean colours. Pixels are (B, side, side, 3), from the nearest finer level."""
    level = slide.level_for(grid.extent / tile_px)
    downsample = slide.handle.level_downsamples[level]
    side = round(grid.extent / downsample)

    with tiff_level(slide, level) as tiff:

        def direct(x: int, y: int, out: np.ndarray) -> bool:
            # Between a level's pixels OpenSlide interpolates, so those tiles are its own.
            whole = not (x % downsample or y % downsample)
            return bool(tiff and whole and tiff.read(int(x / downsample), int(y / downsample), out))

        # Scanners bend the TIFF standard in their colour spaces, so one tile of tissue must agree first.
        x, y = grid.coords[len(grid.coords) // 2].tolist()
        sample = np.empty((side, side, 3), np.uint8)
        reference = np.asarray(slide.read(x, y, level, (side, side)), int)
        trusted = direct(x, y, sample) and np.abs(sample - reference).max() <= _AGREEMENT

        def read(start: int) -> tuple[T, np.ndarray]:
            corners = grid.coords[start : start + batch].tolist()
            pixels = np.empty((len(corners), side, side, 3), np.uint8)
            for (x, y), out in zip(corners, pixels):
                if not (trusted and direct(x, y, out)):
                    out[:] = np.asarray(slide.read(x, y, level, (side, side)))
            colors = pixels.sum(1, np.uint32).sum(1) / side**2
            return prepare(pixels), colors.astype(np.float32)

        yield from ahead(read, range(0, len(grid.coords), batch), min(cores(), _MAX_THREADS))
