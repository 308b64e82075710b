"""The nearest candidates that a query is allowed."""

from collections.abc import Callable

import numba
import numpy as np

_BLOCK_VALUES = 2**23


@numba.njit(nogil=True, cache=True)
def _select(
    block: np.ndarray,
    own_groups: np.ndarray,
    own_hospitals: np.ndarray,
    first: int,
    groups: np.ndarray,
    hospitals: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
) -> None:
    k = rows.shape[2]
    for query in range(first, first + len(block)):
        distances = block[query - first]
        for variant in range(len(hospitals)):
            hospital, found, kept = hospitals[variant], rows[variant, query], lengths[variant, query]
            bound = kept[k - 1]
            for candidate in range(len(distances)):
                distance = distances[candidate]
                if (
                    distance < bound
                    and groups[candidate] != own_groups[query]
                    and hospital[candidate] != own_hospitals[variant, query]
                ):
                    place = k - 1
                    while place and kept[place - 1] > distance:
                        kept[place], found[place] = kept[place - 1], found[place - 1]
                        place -= 1
                    kept[place], found[place] = distance, candidate
                    bound = kept[k - 1]


def nearest(
    distances: Callable[[np.ndarray], np.ndarray], groups: np.ndarray, hospitals: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and distances (variants, slides, k) of each slide's nearest, outside its group and hospital.

    Equal distances keep the order of the rows. Missing neighbours are row −1 at infinity.
    """
    n = len(groups)
    rows = np.full((len(hospitals), n, k), -1)
    lengths = np.full(rows.shape, np.inf, np.float32)
    step = max(_BLOCK_VALUES // n, 1)
    groups, hospitals = np.array(groups, np.int64), np.array(hospitals, np.int64, order="C")
    for first in range(0, n, step):
        block = np.ascontiguousarray(distances(np.arange(first, min(first + step, n))), np.float32)
        _select(block, groups, hospitals, first, groups, hospitals, rows, lengths)
    return rows, lengths


def nearest_to(distances: np.ndarray, barred: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The same for one query, among the slides that are not `barred`. There may be fewer than k."""
    rows, lengths = np.full((1, 1, k), -1), np.full((1, 1, k), np.inf, np.float32)
    sides, own = barred.astype(np.int64)[None], np.ones((1, 1), np.int64)
    _select(np.array(distances[None], np.float32), own[0], own, 0, sides[0], sides, rows, lengths)
    return rows[rows >= 0], lengths[rows >= 0]
