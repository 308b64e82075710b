"""From scans to tiles."""

import numpy as np
import openslide
import pytest
import tifffile
from helpers import SHARED, real_data
from PIL import Image, ImageDraw

from mil.errors import InputError
from mil.slides import tiff
from mil.slides.folders import find_slides
from mil.slides.reading import read_tiles
from mil.slides.slide import Slide, open_slide
from mil.slides.tissue import Tiling

PINK, PALE = (215, 130, 180), (241, 229, 238)


def tissue(size=(1024, 768), colour=PINK, box=(256, 256, 768, 512), seed=0):
    image = Image.new("RGB", size, (244, 244, 242))
    ImageDraw.Draw(image).rectangle((*box[:2], box[2] - 1, box[3] - 1), colour)
    return Image.fromarray(
        (np.asarray(image) + np.random.default_rng(seed).normal(0, 2, (*size[::-1], 3)))
        .clip(0, 255)
        .astype(np.uint8)
    )


def write_pyramid(path, image, mpp=0.5, shrinks=(1, 4), unit="CENTIMETER", **options):
    per_unit = {"CENTIMETER": 1e4, "INCH": 25400}[unit] / mpp
    with tifffile.TiffWriter(path) as file:
        for shrink in shrinks:
            level = np.asarray(image.resize((image.width // shrink, image.height // shrink)))
            resolution = {"resolution": (per_unit / shrink,) * 2, "resolutionunit": unit}
            file.write(
                level, tile=(224, 224), subfiletype=int(shrink > 1), metadata=None, **resolution, **options
            )
    return path


def grid(path, mpp=None, **tiling):
    with open_slide(path) as slide:
        return Tiling(**tiling).grid(slide, 256, 0.5 / (mpp or slide.mpp()))


@pytest.mark.parametrize(
    "colour", [PINK, PALE, (90, 50, 140), (170, 120, 80)], ids=["pink", "pale", "dense", "brown"]
)
def test_tissue_is_found_and_pen_and_unscanned_areas_are_not(colour, tmp_path):
    image = tissue(colour=colour).convert("RGBA")
    draw = ImageDraw.Draw(image)
    for place, pen in enumerate([(30, 70, 180), (40, 140, 90), (25, 25, 30), (220, 40, 50)]):
        draw.rectangle((256 * place, 40, 256 * place + 255, 220), pen)
    draw.rectangle((0, 512, 511, 767), (120, 20, 120, 0))
    image.save(tmp_path / "a.png")
    assert grid(tmp_path / "a.png", 0.5).coords.tolist() == [[256, 256], [512, 256]]


def test_a_region_that_is_all_pale_tissue_is_kept_and_a_blank_is_empty(tmp_path):
    tissue(colour=PALE, box=(0, 0, 1024, 768)).save(tmp_path / "a.jpg", quality=95)
    assert len(grid(tmp_path / "a.jpg", 0.5).coords) == 12
    tissue(colour=(238, 233, 215), box=(0, 0, 1024, 768)).save(tmp_path / "yellowed.tif")
    with pytest.raises(InputError, match=r"yellowed.tif is empty"):
        grid(tmp_path / "yellowed.tif", 0.5)


@pytest.mark.parametrize(
    ("mpp", "unit"), [(0.5, "CENTIMETER"), (0.25, "INCH"), (0.228, "CENTIMETER"), (1.0, "INCH")]
)
def test_tiles_have_one_physical_size(mpp, unit, tmp_path):
    found = grid(
        write_pyramid(tmp_path / "a.tiff", tissue((1200, 1200), box=(0, 0, 900, 900)), mpp, unit=unit)
    )
    assert found.extent * mpp == pytest.approx(128, rel=0.002)


@pytest.mark.parametrize("mpp", [352.8, 0.025])
def test_an_implausible_resolution_is_refused(mpp, tmp_path):
    with pytest.raises(InputError, match=r"a.tiff states .* mpp=NUMBER"):
        grid(write_pyramid(tmp_path / "a.tiff", tissue(), mpp))


def compare_with_openslide(path, downsample, monkeypatch):
    """Returns how many tiles OpenSlide itself served."""
    with open_slide(path) as slide, openslide.OpenSlide(path) as reference:
        found, served, read = Tiling(min_tissue=0).grid(slide, 128, downsample), [], Slide.read
        monkeypatch.setattr(Slide, "read", lambda *arguments: served.append(1) or read(*arguments))
        pixels, colors = map(np.concatenate, zip(*read_tiles(slide, found, 128, 5, lambda pixels: pixels)))
        level = slide.level_for(downsample)
        for corner, tile in zip(found.coords.tolist(), pixels, strict=True):
            expected = np.asarray(reference.read_region(corner, level, tile.shape[:2]), int)
            assert np.abs(tile - expected[..., :3])[expected[..., 3] == 255].max() <= 1
    assert np.allclose(colors, pixels.mean((1, 2)), atol=1e-3)
    return len(served) - 1


@pytest.mark.parametrize("downsample", [1, 2.3, 4])
@pytest.mark.parametrize("compression", [None, "jpeg", "lzw", "zlib"])
def test_the_direct_reader_gives_openslides_pixels(compression, downsample, tmp_path, monkeypatch):
    image = Image.fromarray(
        np.random.default_rng(0).integers((150, 80, 150), (220, 140, 200), (1100, 1200, 3), np.uint8)
    )
    assert (
        compare_with_openslide(
            write_pyramid(tmp_path / "a.tiff", image, compression=compression), downsample, monkeypatch
        )
        == 0
    )


def test_openslide_serves_uneven_levels_and_a_decoder_that_disagrees(tmp_path, monkeypatch):
    path = write_pyramid(tmp_path / "a.tiff", tissue((1203, 1101)))
    assert compare_with_openslide(path, 4, monkeypatch) == 4
    decoded = tiff.TiffLevel._decoded
    monkeypatch.setattr(tiff.TiffLevel, "_decoded", lambda *arguments: 255 - decoded(*arguments))
    assert compare_with_openslide(path, 1, monkeypatch) == 72


@real_data
@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "tcga-cr-7395-01a-01-ts1.svs"])
def test_real_aperio_slides_are_read_directly(name, monkeypatch):
    assert compare_with_openslide(SHARED / "slides" / name, 1.5, monkeypatch) == 0


@real_data
def test_a_dicom_folder_is_one_slide():
    with open_slide(find_slides(SHARED / "slides")["boxes_dicom"]) as slide:
        assert slide.mpp() == 0.499 and slide.thumbnail(16).size == (16, 16)


def test_names_with_dots_stay_apart_and_collisions_are_refused(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("a.1.svs", "deep/a.2.SVS", "._a.1.svs", "notes.txt"):
        (tmp_path / name).touch()
    assert list(find_slides(tmp_path)) == ["a.1", "a.2"]
    (tmp_path / "A.2.ndpi").touch()
    with pytest.raises(InputError, match="share a feature file"):
        find_slides(tmp_path)
