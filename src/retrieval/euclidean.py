"""Euclidean distances. Summing in float64 and rounding to float32 makes equal vectors tie."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numba
import numpy as np

from mil.hardware import cores

_VALUES_PER_THREAD = 2**22


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _direct(vectors: np.ndarray, query: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(vectors)):
        total = 0.0
        for i in range(len(query)):
            total += (vectors[row, i] - query[i]) ** 2
        out[row] = np.sqrt(total)


class Euclidean:
    """Distances from queries to fixed vectors: by matrix product for many, and in one pass over memory for one."""

    def __init__(self, vectors: Sequence[np.ndarray] | np.ndarray) -> None:
        self.vectors = np.ascontiguousarray(vectors, np.float32)

    @cached_property
    def _centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centre = self.vectors.mean(0, np.float64)
        vectors = self.vectors - centre
        return centre, vectors, np.einsum("ij,ij->i", vectors, vectors)

    def __call__(self, queries: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        queries = np.asarray(queries, np.float32).astype(np.float64)
        if len(queries) == 1:
            return self._one(queries[0])[None]
        centre, vectors, norms = self._centred
        centred = queries - centre
        sizes = np.einsum("ij,ij->i", centred, centred)[:, None] + norms
        squares = sizes - 2 * centred @ vectors.T
        squares[squares < 1e-13 * sizes] = 0
        return np.asarray(np.sqrt(squares), np.float32)

    def _one(self, query: np.ndarray) -> np.ndarray:
        if query.shape != self.vectors.shape[1:]:
            raise ValueError("vectors of different widths cannot be compared")
        out = np.empty(len(self.vectors), np.float32)
        threads = min(cores(), self.vectors.size // _VALUES_PER_THREAD + 1)
        with ThreadPoolExecutor(threads) as pool:
            parts = np.array_split(self.vectors, threads), [query] * threads, np.array_split(out, threads)
            list(pool.map(_direct, *parts))
        return out
