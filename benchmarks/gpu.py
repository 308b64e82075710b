"""The GPU targets, side by side on synthetic data.

sweep: AB-MIL runs through the command, against the plain fp32 loop on the same GPU (target: 5× the runs per hour).
barcodes: distances by matrix product, against our CPU kernel (target: 20× on 16 cores).
steps: each aggregator's epoch in one process, with and without trainer.resident.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import plain_loop
import torch
import yaml
from commands import timed
from machine import describe
from synthetic import DATA, write_cohort

from mil.aggregators.base import Aggregator
from mil.features.bags import open_cache, pack
from mil.features.folders import FeatureFolder
from mil.tasks.classification import Classification
from mil.training.fit import fit
from mil.training.recipe import Recipe
from mil.training.resident import Resident
from retrieval.yottixel.hamming import Packed, distances
from retrieval.yottixel.products import distances_by_product
from slidebench.config import CONF, build

GPU = torch.device("cuda", 0)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def cohort(folder, bags, tiles):
    sizes = np.random.default_rng(0).integers(tiles * 3 // 4, tiles * 5 // 4, bags)
    write_cohort(folder, [(int(size), 1024) for size in sizes])


def barcodes(options, folder):
    """From packed bits in memory to distances in memory, for two blocks of the size that `evaluate` uses."""
    rng = np.random.default_rng(0)
    for bits, tiles in ((768, options.tiles), (1536, options.tiles), (768, options.tiles // 20)):
        sizes = rng.integers(tiles * 3 // 4, tiles * 5 // 4, (2, 2**27 // bits // tiles))
        left, right = ([rng.integers(2**64, size=(n, bits // 64), dtype=np.uint64) for n in s] for s in sizes)
        gpu = functools.partial(distances_by_product, left, right, GPU)

        def cpu(left=left, right=right):
            return distances(Packed.of(left), Packed.of(right))

        assert np.array_equal(gpu(), cpu()), "the results differ"
        ours, theirs = (np.median([seconds(work) for _ in range(3)]) for work in (gpu, cpu))
        print(
            f"Barcodes of {bits} bits, {len(left)}² bags of {tiles:,}: {ours * 1e3:.0f} ms against"
            f" {theirs * 1e3:.0f} ({theirs / ours:.1f}×), with equal results"
        )


def steps(options, folder):
    cohort(folder, 30, options.tiles)
    slides = pd.read_csv(folder / "slides.csv").rename(columns={"diagnosis": "label"})
    bags = pack(slides.slide_id, FeatureFolder(folder / "features"), *open_cache(folder))
    roles = np.where(np.arange(len(slides)) < 24, "train", "test")

    def epoch(model, epochs, resident):
        """Milliseconds per bag in the last two epochs that are scored in the training precision."""
        times, recipe = [], Recipe(epochs)
        report = lambda history, seconds: times.append(seconds)  # noqa: E731
        fit(model, Classification(), recipe, slides, bags, roles, GPU, report=report, resident=resident)
        return (times[-2] - times[-4]) / 2 / len(slides) * 1e3

    for file in sorted((CONF / "aggregator").glob("*.yaml")):
        model = functools.partial(build, yaml.safe_load(file.read_text()), Aggregator)
        torch.cuda.reset_peak_memory_stats()
        plain, peak = epoch(model, 4, None), torch.cuda.max_memory_allocated() / bags.sizes().max()
        fast = epoch(model, 5, Resident(0))
        print(
            f"{file.stem}: {fast:.2f} ms a bag against {plain:.2f} ({plain / fast:.1f}×); {peak / 1e3:.0f} kB a tile"
        )


def sweep(options, folder):
    cohort(folder, options.bags, options.tiles)
    words = (*DATA, f"fold=range({options.runs})", f"trainer.max_epochs={options.epochs}", *options.set)
    ours = timed(
        sys.executable,
        "-m",
        "slidebench",
        "train",
        *words,
        "aggregator=abmil",
        "trainer.resident=true",
        cwd=folder,
    )[0]
    print(
        f"Sweep: {options.runs} runs of {options.epochs} epochs in {ours:.0f} s, packing and start-up included"
    )
    # Its folds and epochs run one after another, so a few give its rate. Its start-up is not counted.
    train, test = plain_loop.sides(folder, next(folder.rglob("split.csv")))
    plain_loop.run(train[:50], test[:50], 1, GPU)
    theirs = seconds(lambda: plain_loop.run(train, test, options.plain_epochs, GPU)) / options.plain_epochs
    print(f"Plain loop: {theirs:.2f} s an epoch ({theirs * options.epochs * options.runs / ours:.1f}×)")


def main():
    parts = {part.__name__: part for part in (barcodes, steps, sweep)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--set", nargs="+", default=[], help="overrides for the sweep")
    for name, default in {"bags": 1000, "tiles": 8000, "runs": 40, "epochs": 40, "plain-epochs": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here.")
    print(f"{describe()}; {torch.cuda.get_device_name()}")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options, Path(folder))


if __name__ == "__main__":
    main()
