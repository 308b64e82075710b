"""`extract` beside the usual pipeline, on a synthetic 40,000 × 40,000 JPEG pyramid tiled from a real slide.

The usual pipeline is OpenSlide's read_region per tile, torchvision's transforms on Pillow images, a
DataLoader with its best number of workers, and fp32. It is given our tile coordinates for free.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import openslide
import timm
import torch
from torchvision import transforms

SIDE, STORED = 40_000, 240  # Aperio's own tiles are 240 pixels


def write_pyramid(path, source, radius):
    """A disc of tissue on glass."""
    import imagecodecs
    import tifffile

    tissue = openslide.OpenSlide(source).read_region((900, 1800), 0, (720, 720)).convert("RGB")

    @functools.cache
    def encoded(shrink, part):
        pixels = np.full((STORED, STORED, 3), 243, np.uint8)
        if part is not None:
            sheet = np.tile(tissue.resize((720 // shrink,) * 2), (shrink, shrink, 1))
            pixels = sheet[part[0] * STORED :, part[1] * STORED :][:STORED, :STORED]
        return imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), 80, subsampling="420")

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for shrink in (1, 4, 16):
            count = -(-SIDE // shrink // STORED)
            tiles = (
                encoded(
                    shrink,
                    (
                        (y % 3, x % 3)
                        if np.hypot(*((np.array([x, y]) + 0.5) * STORED * shrink - SIDE / 2)) < radius
                        else None
                    ),
                )
                for y in range(count)
                for x in range(count)
            )
            layout = {"shape": (SIDE // shrink, SIDE // shrink, 3), "dtype": "u1", "tile": (STORED, STORED)}
            coding = {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2), "metadata": None}
            file.write(
                tiles,
                subfiletype=int(shrink > 1),
                resolution=(2e4 / shrink,) * 2,
                resolutionunit="CENTIMETER",
                **layout,
                **coding,
            )


class Usual(torch.utils.data.Dataset):
    def __init__(self, path, coords):
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.path, self.coords = path, coords.tolist()
        self.transform = transforms.Compose([transforms.Resize(224), transforms.ToTensor(), normalise])

    @functools.cached_property
    def slide(self):
        return openslide.OpenSlide(self.path)

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, index):
        return self.transform(self.slide.read_region(self.coords[index], 0, (256, 256)).convert("RGB"))


def usual_command(path, features, workers, batch):
    coords = h5py.File(features)["coords"][()]
    net = timm.create_model("resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,)).eval()
    with torch.inference_mode():
        loader = torch.utils.data.DataLoader(Usual(path, coords), int(batch), num_workers=int(workers))
        found = torch.cat([net(images)[0].mean((2, 3)) for images in loader])
    with h5py.File(Path(path).with_suffix(".h5"), "w") as file:
        file["features"] = found.numpy()
    print(
        torch.cosine_similarity(found, torch.tensor(h5py.File(features)["features"][()]).float()).min().item()
    )


def seconds(batches):
    started = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - started


def reading(path):
    """From the file to normalised tensors. Returns the peer's best number of workers."""
    from mil.encoders.base import TileEncoder
    from mil.hardware import cores
    from mil.slides.reading import read_tiles
    from mil.slides.slide import open_slide
    from mil.slides.tissue import Tiling

    encoder = TileEncoder(256, resize=224, hub="unused")
    with open_slide(path) as slide:
        grid = Tiling().grid(slide, 256, 1)
        ours = min(
            seconds(encoder.normalised(x) for x, _ in read_tiles(slide, grid, 256, 8, encoder.resized))
            for _ in range(2)
        )
    theirs = {
        workers: seconds(torch.utils.data.DataLoader(Usual(path, grid.coords), 16, num_workers=workers))
        for workers in sorted({0, cores() // 2, cores(), 2 * cores()})
    }
    best, n = min(theirs, key=theirs.get), len(grid.coords)
    print(
        f"Reading {n:,} tiles: {n / ours:,.0f} a second against {n / theirs[best]:,.0f} with {best} workers"
        f" ({theirs[best] / ours:.1f}×)"
    )
    return best


def main():
    from commands import timed
    from machine import describe

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="OpenSlide's CMU-1-Small-Region.svs")
    parser.add_argument("--radius", type=int, default=8000, help="of the tissue, in pixels")
    options = parser.parse_args()
    print(describe())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def extract(slide, precision):
            words = (
                f"slides={folder}/{slide}.tiff",
                f"dataset.features={folder}/{precision}",
                f"trainer.precision={precision}",
            )
            found = timed(sys.executable, "-m", "slidebench", "extract", *words, cwd=folder)
            print(
                f"{slide}, {precision}: {found[0]:.1f} s, {found[1]:,.0f} MB."
                f" {found[2].split('[1/1] ')[1].splitlines()[0]}",
                flush=True,
            )
            return found[0]

        for slide, radius in (("small", options.radius // 4), ("large", options.radius)):
            write_pyramid(folder / f"{slide}.tiff", options.source, radius)
        workers = reading(folder / "large.tiff")
        _, auto, fp32 = extract("small", "auto"), extract("large", "auto"), extract("large", "32-true")
        peer = (sys.executable, __file__, "--usual")

        def usual(slide, *settings):
            return timed(*peer, folder / f"{slide}.tiff", folder / f"auto/resnet50/{slide}.h5", *settings)

        best = min([(0, 8), (workers, 8), (workers, 32)], key=lambda settings: usual("small", *settings)[0])
        theirs, memory, cosine = usual("large", *best)
        print(
            f"Usual, with (workers, batch) {best}: {theirs:.1f} s, {memory:,.0f} MB; least cosine with ours"
            f" {float(cosine):.4f}"
        )
        print(f"End to end: {theirs / auto:.2f}× in auto, {theirs / fp32:.2f}× in fp32")


if __name__ == "__main__":
    usual_command(*sys.argv[2:]) if sys.argv[1:2] == ["--usual"] else main()
