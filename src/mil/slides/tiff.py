"""Reading a tiled TIFF's own tiles directly, which is several times faster than through OpenSlide."""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tifffile

from mil.slides.slide import Slide

_VENDORS = ("aperio", "generic-tiff")  # whose tiles lie side by side, with no overlap or offset
_CACHE_BYTES = 2**26


class TiffLevel:
    """One level of the pyramid. Threads may share it."""

    def __init__(self, page: tifffile.TiffPage) -> None:
        self._page, self._decode = page, page.decode
        self._height, self._width = page.tilelength, page.tilewidth
        self._across = -(-page.imagewidth // self._width)
        page.parent.filehandle.set_lock(True)
        self._tile = functools.lru_cache(_CACHE_BYTES // (3 * self._height * self._width))(self._decoded)

    def _decoded(self, index: int) -> np.ndarray | None:
        page, file = self._page, self._page.parent.filehandle
        with file.lock:
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
        # The JPEG decoder would pad a tile that is cut short, where OpenSlide reports it.
        if not data or (page.compression == tifffile.COMPRESSION.JPEG and b"\xff\xd9" not in data[-8:]):
            return None
        try:
            tile = self._decode(data, index, jpegtables=page.jpegtables)[0]
        except (RuntimeError, ValueError, NotImplementedError):
            return None
        return tile[0] if tile is not None and tile.shape == (1, self._height, self._width, 3) else None

    def read(self, x: int, y: int, out: np.ndarray) -> bool:
        """Fill `out` from (x, y) in this level's pixels. False if that is left to OpenSlide."""
        bottom, right = y + out.shape[0], x + out.shape[1]
        if min(x, y) < 0 or bottom > self._page.imagelength or right > self._page.imagewidth:
            return False
        for top in range(y - y % self._height, bottom, self._height):
            for left in range(x - x % self._width, right, self._width):
                tile = self._tile(top // self._height * self._across + left // self._width)
                if tile is None:
                    return False
                part = tile[max(y - top, 0) : bottom - top, max(x - left, 0) : right - left]
                row, column = max(top - y, 0), max(left - x, 0)
                out[row : row + part.shape[0], column : column + part.shape[1]] = part
        return True


@contextmanager
def tiff_level(slide: Slide, level: int) -> Iterator[TiffLevel | None]:
    """The level, if it is 8-bit RGB in plain tiles."""
    if slide.properties.get("openslide.vendor") not in _VENDORS:
        yield None
        return
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    shape = (*slide.handle.level_dimensions[level][::-1], 3)
    with tifffile.TiffFile(slide.path) as file:
        pages = (page.aspage() for page in file.pages)
        page = next((page for page in pages if page.is_tiled and page.shape == shape), None)
        yield TiffLevel(page) if page is not None and page.dtype == np.uint8 else None
