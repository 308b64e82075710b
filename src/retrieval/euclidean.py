"""Euclidean distances by matrix product, with the ties and zeros of the direct formula."""

from collections.abc import Sequence

import numpy as np


class Euclidean:
    """Distances from queries to fixed vectors. Working in float64 and rounding makes equal vectors tie."""

    def __init__(self, vectors: Sequence[np.ndarray] | np.ndarray) -> None:
        self.vectors = np.array(vectors, np.float64)
        self.centre = self.vectors.mean(0)
        self.vectors -= self.centre
        self.norms = np.einsum("ij,ij->i", self.vectors, self.vectors)

    def __call__(self, queries: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        centred = np.asarray(queries, np.float64) - self.centre
        sizes = np.einsum("ij,ij->i", centred, centred)[:, None] + self.norms
        squares = sizes - 2 * centred @ self.vectors.T
        squares[squares < 1e-13 * sizes] = 0
        return np.asarray(np.sqrt(squares), np.float32)
