"""One scanned slide or plain image, read as RGB on its background."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from mil.errors import InputError

PLAUSIBLE_MPP = (0.08, 4.5)  # from a 100× objective to a 2.5× one
_LEVEL_TOLERANCE = 1.02  # a level at 4.008 serves a downsample of 4
_BLOCK_PX = 2048


class Slide:
    """Positions and sizes are in level-0 pixels, unless they are said to be a level's."""

    def __init__(self, path: Path, handle: openslide.AbstractSlide) -> None:
        self.path, self.handle, self.properties = path, handle, handle.properties
        self.width, self.height = handle.dimensions
        self.background = "#" + self.properties.get("openslide.background-color", "ffffff")
        whole = {"x": 0, "y": 0, "width": self.width, "height": self.height}
        self.bounds = [int(self.properties.get(f"openslide.bounds-{name}", whole[name])) for name in whole]

    def mpp(self) -> float:
        """Microns per pixel, as the file states them."""
        stated = [float(self.properties.get(f"openslide.mpp-{axis}", "nan")) for axis in "xy"]
        low, high = PLAUSIBLE_MPP
        if np.isnan(stated).any():
            problem = "does not state its µm/px"
        elif not low <= stated[0] <= high:
            problem = f"states {stated[0]:.4g} µm/px, and {low} to {high} is plausible"
        elif abs(stated[1] / stated[0] - 1) > 0.05:
            problem = f"states {stated[0]:.4g} µm/px across but {stated[1]:.4g} down"
        else:
            return stated[0]
        raise InputError(
            f"{self.path} {problem}. Give the true value as mpp=NUMBER, which holds for every slide of the "
            "command, or in a column mpp of dataset.table."
        )

    def level_for(self, downsample: float) -> int:
        """The coarsest level that needs no enlarging."""
        fine_enough = np.array(self.handle.level_downsamples) <= downsample * _LEVEL_TOLERANCE
        return int(np.flatnonzero(fine_enough).max(initial=0))

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        """`size` is in the level's pixels. Unscanned pixels become background, not black."""
        region = self.handle.read_region((x, y), level, size)
        image = Image.new("RGB", size, self.background)
        image.paste(region, mask=region)
        return image

    def overview(self, box: tuple[int, int, int, int], size: tuple[int, int]) -> Image.Image:
        """The area (x, y, width, height) shrunk to `size`, a block at a time so that memory stays small."""
        scale = np.array(box[2:]) / size
        level = self.level_for(scale.min())
        downsample = self.handle.level_downsamples[level]
        step = max(int(_BLOCK_PX * downsample / scale.max()), 1)
        image = Image.new("RGB", size)
        for corner in itertools.product(range(0, size[0], step), range(0, size[1], step)):
            part = np.minimum(step, np.array(size) - corner)
            x, y = np.rint(box[:2] + corner * scale).astype(int).tolist()
            width, height = (part * scale / downsample).tolist()
            block = self.read(x, y, level, (int(np.ceil(width)), int(np.ceil(height))))
            image.paste(block.resize(part.tolist(), Image.Resampling.BOX, (0, 0, width, height)), corner)
        return image

    def thumbnail(self, longest: int) -> Image.Image:
        scale = min(longest / max(self.width, self.height), 1)
        size = max(round(self.width * scale), 1), max(round(self.height * scale), 1)
        return self.overview((0, 0, self.width, self.height), size)


@contextmanager
def open_slide(path: Path) -> Iterator[Slide]:
    """Any failure to read it, now or within the block, names the slide."""
    try:
        with openslide.OpenSlide(path) if openslide.OpenSlide.detect_format(path) else _plain(path) as handle:
            yield Slide(path, handle)
    except openslide.OpenSlideError as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or scan it again.") from error


def _plain(path: Path) -> openslide.ImageSlide:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise InputError(f"{path}: expected 8-bit colour, found mode {image.mode}. Save it as RGB.")
            return openslide.ImageSlide(image.convert("RGBA"))
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large for a plain image. Save it as a tiled TIFF.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable slide or image ({error}). Copy it again.") from error
