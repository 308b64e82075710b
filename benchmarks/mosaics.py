"""Yottixel's mosaics beside scikit-learn's k-means in the same two stages.

Coordinates are real and colours are synthetic. Spread is the mean distance, in tiles, from a tile to the
nearest one kept of its colour group, so less is better.
"""

import argparse
import time
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial import KDTree
from sklearn.cluster import KMeans

from mil.features.tiles import Tiles
from retrieval.yottixel.barcodes import mosaic


def coloured(path):
    """The file's tiles, with nine colours in patches."""
    with h5py.File(path) as file:
        coords = file["coords"][()].astype(float)
    rng = np.random.default_rng(0)
    group = KDTree(rng.choice(coords, 90, replace=False)).query(coords)[1] % 9
    colors = 60 + 70 * np.stack([group // 3, group % 3, group % 2], 1) + rng.normal(0, 4, (len(coords), 3))
    return Tiles(np.zeros((len(coords), 1), np.float32), coords, colors.astype(np.float32)), group


def with_scikit_learn(tiles, percent):
    groups, kept = KMeans(9, n_init=1, random_state=0).fit_predict(tiles.colors), []
    for group in range(9):
        rows = np.flatnonzero(groups == group)
        k = max(1, len(rows) * percent // 100)
        for distances in KMeans(k, n_init=1, random_state=0).fit_transform(tiles.coords[rows]).T:
            kept.append(rows[distances.argmin()])  # not even avoiding repeats, which would slow it
    return np.array(kept)


def spread(tiles, group, kept):
    gaps = [
        KDTree(tiles.coords[kept[group[kept] == own]]).query(tiles.coords[group == own])[0]
        for own in range(9)
    ]
    return np.concatenate(gaps).mean() / 512


def main():
    from machine import describe

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coords", type=Path, help="a folder of .h5 files with coords")
    slides = [coloured(path) for path in sorted(parser.parse_args().coords.glob("*.h5"))]
    print(describe())
    for percent in (5, 10, 20, 50):
        results = []
        for method in (mosaic, with_scikit_learn):
            method(slides[0][0], 5)
            started = time.perf_counter()
            kept = [method(tiles, percent) for tiles, _ in slides]
            results.append(
                (time.perf_counter() - started, np.mean([spread(*s, k) for s, k in zip(slides, kept)]))
            )
        (ours, our_spread), (theirs, their_spread) = results
        print(
            f"{percent}%: {ours:.3f} s against {theirs:.3f} s ({theirs / ours:.1f}×); spread {our_spread:.3f}"
            f" against {their_spread:.3f}"
        )


if __name__ == "__main__":
    main()
