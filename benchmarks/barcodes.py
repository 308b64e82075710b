"""Barcode distances beside FAISS's binary flat index, on synthetic 767-bit codes, with equal threads.

To measure the AVX2 code on a CPU that has more, set
NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2 FAISS_OPT_LEVEL=avx2
"""

import time

import faiss
import numpy as np
from machine import describe

from mil.hardware import cores
from retrieval.yottixel.hamming import Packed, distances

BITS = 767


def faiss_distances(queries, gallery):
    out = np.zeros((len(queries), len(gallery)), np.float32)
    together, ends = np.concatenate(queries).view(np.uint8), np.cumsum([len(bag) for bag in queries])
    for column, bag in enumerate(gallery):
        index = faiss.IndexBinaryFlat(BITS + 1)
        index.query_batch_size = 1024  # faster here than its default of 32
        index.add(bag.view(np.uint8))
        nearest = index.search(together, 1)[0]
        out[:, column] = [np.median(part) for part in np.split(nearest, ends[:-1])]
    return out


def best_of(function, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


def main():
    rng = np.random.default_rng(0)
    sizes = rng.permutation(np.linspace(2000, 10000, 10).astype(int))
    bags = [np.packbits(rng.random((size, BITS)) < 0.5, axis=1).view(np.uint64) for size in sizes]
    left, right = bags[:5], bags[5:]
    faiss.omp_set_num_threads(cores())
    ours, result = best_of(lambda: distances(Packed.of(left), Packed.of(right), cores()), 4)
    forward, there = best_of(lambda: faiss_distances(left, right), 2)
    backward, back = best_of(lambda: faiss_distances(right, left), 2)
    assert np.array_equal(result[0], there) and np.array_equal(result[1], back.T), "the results differ"
    pairs = sum(sizes[:5]) * sum(sizes[5:]) / 1e9
    print(f"{describe()}; FAISS {faiss.__version__}")
    print(f"slidebench: {pairs / ours:.2f} G barcode pairs/s, giving both directions")
    print(f"FAISS:      {pairs / forward:.2f} G barcode pairs/s, giving one")
    print(
        f"Equal results. Both directions: {(forward + backward) / ours:.1f}×. One direction:"
        f" {forward / ours:.1f}×."
    )


if __name__ == "__main__":
    main()
