"""Where the tissue is, and the grid of tiles over it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from mil.errors import InputError, require_number
from mil.slides.slide import Slide

_CELLS = 8  # overview pixels along a tile's side
_STAINED = 0.03  # the least difference between channels, as a share of the glass's brightness
_SNAP = 0.02  # a scan this close to a whole multiple of the wanted resolution is taken as it is
_STRIP = 8  # tiles across; neighbours share the file's own tiles, so they are read close together


def _glass(pixels: np.ndarray) -> np.ndarray:
    """The colour of the empty slide, or white if none shows."""
    scanned = pixels[pixels.min(1) < 255]  # pure white is what unscanned areas become
    if len(scanned):
        brightness = scanned.sum(1)
        red, green, blue = colour = np.median(scanned[brightness >= np.quantile(brightness, 0.98)], axis=0)
        if (
            colour.min() > 170 and green >= min(red, blue) - 3
        ):  # pale tissue absorbs green, and glass does not
            return np.asarray(colour)
    return np.full(3, 255.0)


def stained(rgb: np.ndarray) -> np.ndarray:
    """Pixels with any tint against the glass. A threshold set by the darkest tissue would lose the palest."""
    light = np.minimum(rgb / _glass(rgb[::2, ::2].reshape(-1, 3)).astype(np.float32), 1)
    return np.asarray(np.ptp(light, axis=2) > _STAINED)


def inked(rgb: np.ndarray) -> np.ndarray:
    """Blue, green, red and black pen, with its blurred edge."""
    red, green, blue = np.moveaxis(rgb.astype(np.int16), 2, 0)
    pen = (blue - red > 100) | ((blue - red > 60) & (green - red > 15))
    pen |= (green - red > 12) & (green - blue > -12)
    pen |= (red - green > 110) & (red - blue > 110)
    pen |= (rgb.max(2) < 80) & (np.ptp(rgb, axis=2) < 25)
    return np.asarray(ndimage.binary_dilation(pen))


@dataclass(frozen=True)
class Grid:
    coords: np.ndarray  # (N, 2), level-0 top-left x and y
    extent: int  # a tile's side in level-0 pixels
    preview: Image.Image  # the slide, with these tiles outlined


@dataclass(frozen=True)
class Tiling:
    min_tissue: float = 0.25  # share of a tile
    remove_pen: bool = True  # turn it off for blue or green stains, such as trichrome

    def __post_init__(self) -> None:
        require_number("tiling.min_tissue", self.min_tissue, 0, 1)

    def grid(self, slide: Slide, tile_px: int, downsample: float) -> Grid:
        """Whole tiles that are `tile_px` wide after shrinking by `downsample`, and hold tissue."""
        if abs(downsample - round(downsample)) <= _SNAP * downsample:
            downsample = round(downsample)
        extent = max(round(tile_px * downsample), 1)
        x, y, width, height = slide.bounds
        across, down = width // extent, height // extent
        if not across or not down:
            raise InputError(f"{slide.path} is {width} × {height} pixels, less than one tile of {extent}.")
        overview = slide.overview((x, y, across * extent, down * extent), (across * _CELLS, down * _CELLS))
        rgb = np.asarray(overview)
        pen = inked(rgb) if self.remove_pen else np.zeros(rgb.shape[:2], bool)
        tissue, ink = (
            mask.reshape(down, _CELLS, across, _CELLS).mean((1, 3)) for mask in (stained(rgb) & ~pen, pen)
        )
        rows, columns = np.nonzero((tissue >= self.min_tissue) & (ink <= 0.25))
        if not len(rows):
            raise InputError(
                f"{slide.path} is empty: no tissue was found. Look at it, or lower tiling.min_tissue."
            )
        cells = np.stack([columns, rows], 1)[np.argsort(columns // _STRIP, kind="stable")]
        if max(across, down) < 32:  # too few cells to make out
            side = 768 // max(across, down)
            overview = slide.overview((x, y, across * extent, down * extent), (across * side, down * side))
        return Grid(cells * extent + (x, y), extent, _outlined(overview, cells, overview.width // across))


def _outlined(image: Image.Image, cells: np.ndarray, side: int) -> Image.Image:
    draw = ImageDraw.Draw(image)
    for x, y in (cells * side).tolist():
        draw.rectangle((x, y, x + side, y + side), outline=(0, 110, 80))
    image.thumbnail((2048, 2048))
    return image
