"""k-means for thousands of small problems with many centres, where scikit-learn's cost per centre dominates.

Points are stored a dimension per row, so that the distances to one centre are a vector loop.
"""

import numba
import numpy as np

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-4  # of the points' variance, as in scikit-learn
_jit = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract", "nnan"})


@_jit
def _squared_distances(points: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for axis in range(len(points)):
        row, at = points[axis], centre[axis]
        for i in range(len(out)):
            out[i] += (row[i] - at) * (row[i] - at)


@_jit
def _seeds(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Greedy k-means++: each centre is the best of a row of `draws`, sampled by squared distance."""
    n = points.shape[1]
    centres = np.empty((len(draws), len(points)), np.float32)
    nearest, trial = np.empty(n, np.float32), np.empty(n, np.float32)
    running = np.empty(n)
    centres[0] = points[:, int(draws[0, 0] * n)]
    _squared_distances(points, centres[0], nearest)
    for c in range(1, len(draws)):
        total = 0.0
        for i in range(n):
            total += nearest[i]
            running[i] = total
        best, least = 0, np.float32(np.inf)
        for draw in draws[c]:
            candidate = min(np.searchsorted(running, draw * total, side="right"), n - 1)
            centres[c] = points[:, candidate]
            _squared_distances(points, centres[c], trial)
            cost = np.float32(0)
            for i in range(n):
                cost += min(trial[i], nearest[i])
            if cost < least:
                best, least = candidate, cost
        centres[c] = points[:, best]
        _squared_distances(points, centres[c], trial)
        for i in range(n):
            nearest[i] = min(trial[i], nearest[i])
    return centres


@_jit
def _lloyd(points: np.ndarray, centres: np.ndarray, tolerance: float) -> np.ndarray:
    """Move `centres` in place until they settle, and return each point's."""
    n = points.shape[1]
    labels = np.zeros(n, np.int32)
    nearest, trial = np.empty(n, np.float32), np.empty(n, np.float32)
    for _ in range(_MAX_ITERATIONS):
        nearest[:] = np.inf
        for c in range(len(centres)):
            _squared_distances(points, centres[c], trial)
            for i in range(n):
                distance, least, label = trial[i], nearest[i], labels[i]
                labels[i] = np.int32(c) if distance < least else label
                nearest[i] = min(distance, least)
        sums, sizes, moved = np.zeros(centres.shape), np.zeros(len(centres)), 0.0
        for i in range(n):
            sizes[labels[i]] += 1
            for axis in range(len(points)):
                sums[labels[i], axis] += points[axis, i]
        for c in range(len(centres)):
            for axis in range(len(points) if sizes[c] else 0):
                moved += (sums[c, axis] / sizes[c] - centres[c, axis]) ** 2
                centres[c, axis] = sums[c, axis] / sizes[c]
        if moved <= tolerance:
            break
    return labels


@_jit
def _nearest_unused(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    used, trial = np.zeros(points.shape[1], np.bool_), np.empty(points.shape[1], np.float32)
    for centre in centres:
        _squared_distances(points, centre, trial)
        best, least = 0, np.inf
        for i in range(len(trial)):
            if trial[i] < least and not used[i]:
                best, least = i, trial[i]
        used[best] = True
    return used


def _fit(points: np.ndarray, k: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    centred = points - points.mean(0, dtype=np.float64)
    columns = np.ascontiguousarray(centred.T / (np.abs(centred).max() or 1), np.float32)
    centres = _seeds(columns, rng.random((k, 8 + int(2 * np.log(k)))))
    return columns, centres, _lloyd(columns, centres, _TOLERANCE * float(np.square(columns).mean()))


def cluster(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Each point's cluster."""
    return _fit(points, min(k, len(points)), rng)[2]


def representatives(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of k distinct points: for each centre, the nearest that no other has taken."""
    columns, centres, _ = _fit(points, k, rng)
    return np.flatnonzero(_nearest_unused(columns, centres))
