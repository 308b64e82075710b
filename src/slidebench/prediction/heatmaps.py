"""Attention on the slide: a picture, the most attended tiles, and detections for QuPath."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image

from mil.errors import InputError
from mil.features.formats import About
from mil.files import atomic, write_text
from slidebench.figures.layout import fitted, painted, tile_extent

_LONGEST_PX = 2048
_LAYOUT_PX = 1024
_TOP_PX = 192
_OPACITY = 0.6


def write_heatmap(
    stem: Path,
    coords: np.ndarray,
    about: About,
    attention: np.ndarray,
    scan: Path | None,
    mpp: float | None,
    top: int,
) -> tuple[Image.Image, pd.DataFrame]:
    """Write `stem`.png and, where level-0 pixels are known, `stem`.geojson. Returns the picture and the top tiles."""
    percentile = (pd.Series(attention).rank().to_numpy() - 0.5) / len(attention)
    best, extent = np.argsort(-attention, kind="stable")[:top], tile_extent(coords, about)
    if scan:
        from mil.slides.slide import open_slide
    with open_slide(scan) if scan else nullcontext() as slide:
        if about.microns and (mpp := mpp or (slide.mpp() if slide else None)):
            coords, extent = coords / mpp, extent / mpp
        if slide is None:
            area = coords.max(0) + extent
            background = Image.new("RGB", fitted(area, _LAYOUT_PX), "white")
        else:
            area = np.array([slide.width, slide.height])
            if (coords.max(0) >= area).any():
                raise InputError(
                    f"{scan} is {slide.width} × {slide.height} pixels, but its tiles reach {coords.max(0)}."
                    " Check that it is the same scan."
                )
            background = slide.thumbnail(_LONGEST_PX)
            if len(best):
                _save(_strip(slide, coords[best], extent), stem.parent / "top_tiles" / f"{stem.name}.png")
    shades = painted(coords, extent, percentile, area, background.size)
    colours = colormaps["viridis"](np.nan_to_num(shades), alpha=_OPACITY if slide else 1, bytes=True)
    colours[np.isnan(shades), 3] = 0
    background.paste(overlay := Image.fromarray(colours), mask=overlay)
    _save(background, stem.with_name(f"{stem.name}.png"))
    if mpp or not about.microns:
        write_text(
            stem.with_name(f"{stem.name}.geojson"),
            _geojson(coords, extent, attention, percentile),
            durable=False,
        )
    unit = "µm" if about.microns and not mpp else "px"
    columns = {"rank": np.arange(len(best)) + 1, "tile": best, "x": coords[best, 0], "y": coords[best, 1]}
    return background, pd.DataFrame(columns | {"size": extent, "unit": unit, "attention": attention[best]})


def _save(image: Image.Image, path: Path) -> None:
    with atomic(path, durable=False) as temporary:
        image.save(temporary, "PNG", compress_level=2)


def _strip(slide: Any, corners: np.ndarray, extent: float) -> Image.Image:
    strip = Image.new("RGB", ((_TOP_PX + 4) * len(corners) - 4, _TOP_PX), "white")
    for place, (x, y) in enumerate(corners.astype(int).tolist()):
        tile = slide.overview((x, y, round(extent), round(extent)), (_TOP_PX, _TOP_PX))
        strip.paste(tile, (place * (_TOP_PX + 4), 0))
    return strip


def _geojson(coords: np.ndarray, extent: float, attention: np.ndarray, percentile: np.ndarray) -> str:
    corners = np.hstack([coords, coords + extent]).round(2)
    corners = corners.astype(int) if (corners % 1 == 0).all() else corners
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]],
            },
            "properties": {
                "objectType": "detection",
                "measurements": {"attention": score, "percentile": rank},
            },
        }
        for (x, y, right, bottom), score, rank in zip(
            corners.tolist(), attention.tolist(), (100 * percentile).round(3).tolist()
        )
    ]
    return json.dumps(
        {"type": "FeatureCollection", "features": features}, separators=(",", ":"), allow_nan=False
    )
