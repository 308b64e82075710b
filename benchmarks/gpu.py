"""The GPU targets, side by side on synthetic data.

A sweep of AB-MIL against the plain fp32 loop on the same GPU (target: 5× the runs per hour), with and
without trainer.resident; and barcodes by matrix product against our CPU kernel (target: 20× on 16 cores).
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from commands import timed
from machine import describe
from synthetic import DATA, write_cohort

from retrieval.yottixel.hamming import Packed, distances
from retrieval.yottixel.products import distances_by_product


def barcodes(device, tiles):
    rng = np.random.default_rng(0)
    left, right = (
        [rng.integers(2**63, size=(n, 12), dtype=np.uint64) for n in rng.integers(tiles // 2, tiles, 20)]
        for _ in "ab"
    )
    results = []
    for measure in (
        lambda: distances_by_product(left, right, device),
        lambda: distances(Packed.of(left), Packed.of(right)),
    ):
        measure()
        started = time.perf_counter()
        results.append((measure(), time.perf_counter() - started))
    assert np.array_equal(results[0][0], results[1][0]), "the results differ"
    print(f"Barcodes, equal results: {results[1][1] / results[0][1]:.2f}× the CPU kernel")


def sweep(options, folder):
    sizes = np.random.default_rng(0).integers(options.tiles * 3 // 4, options.tiles * 5 // 4, options.bags)
    write_cohort(folder, [(int(tiles), 1024) for tiles in sizes])
    words = (
        *DATA,
        f"fold=range({options.runs})",
        f"trainer.max_epochs={options.epochs}",
        f"trainer.accelerator={options.device}",
    )
    ours = {
        resident: timed(
            sys.executable,
            "-m",
            "slidebench",
            "train",
            *words,
            f"trainer.resident={resident}",
            f"output_dir=out-{resident}",
            cwd=folder,
        )[0]
        for resident in (False, True)
    }
    # Its folds run one after another, so one of them gives its rate.
    split, loop = next(folder.rglob("split.csv")), Path(__file__).with_name("plain_loop.py")
    theirs = timed(
        sys.executable, loop, folder, split, "--epochs", options.epochs, "--device", options.device
    )[0]
    for resident, seconds in ours.items():
        print(
            f"Sweep, resident={resident}: {seconds / options.runs:.1f} s a run against {theirs:.1f}"
            f" ({theirs * options.runs / seconds:.2f}×)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("bags", 1000), ("tiles", 8000), ("runs", 40), ("epochs", 40), ("device", "cuda")):
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no GPU here. --device cpu with small sizes tries the script itself.")
    print(describe(), torch.cuda.get_device_name() if options.device == "cuda" else "")
    barcodes(torch.device(options.device), options.tiles)
    with tempfile.TemporaryDirectory() as folder:
        sweep(options, Path(folder))


if __name__ == "__main__":
    main()
