"""Median-of-minimum Hamming distances between bags of barcodes. One pass gives both directions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np

from mil.hardware import cores
from retrieval.yottixel.kernel import FAR, KERNEL, scan

LANES, _QUERIES, _COUNT = KERNEL.lanes, KERNEL.queries, KERNEL.count


@dataclass(frozen=True)
class Packed:
    """Bags end to end. Each fills its last block with copies of its last barcode, which change no minimum."""

    blocks: np.ndarray  # (blocks, units, LANES)
    starts: np.ndarray  # (bags + 1,), in blocks
    sizes: np.ndarray  # (bags,), in barcodes

    @staticmethod
    def of(bags: Sequence[np.ndarray]) -> "Packed":
        """From arrays (barcodes, words) of uint64."""
        sizes = np.array([len(bag) for bag in bags])
        starts = np.concatenate([[0], np.cumsum(-(-sizes // LANES))])
        sample = KERNEL.units(bags[0][:1])
        size = starts[-1] * LANES * sample.nbytes
        memory = np.empty(size + 64, np.uint8)
        skip = -memory.ctypes.data % 64  # vectors that straddle cache lines load at half speed
        blocks = memory[skip : skip + size].view(sample.dtype).reshape(starts[-1], -1, LANES)
        for bag, start, end in zip(bags, starts, starts[1:]):
            filled = KERNEL.units(bag.take(np.arange((end - start) * LANES), axis=0, mode="clip"))
            blocks[start:end] = filled.reshape(end - start, LANES, -1).transpose(0, 2, 1)
        return Packed(blocks, starts, sizes)


@numba.njit(nogil=True, cache=True)
def _median(values: np.ndarray, size: int, tally: np.ndarray) -> float:
    """Of the first `size` values, by counting. `tally` is all zeros before and after."""
    low = FAR
    for i in range(size):
        tally[values[i]] += 1
        low = min(low, values[i])
    seen = tally[low]
    while seen < (size + 1) // 2:
        low += 1
        seen += tally[low]
    high = low
    while seen < size // 2 + 1:
        high += 1
        seen += tally[high]
    for i in range(size):
        tally[values[i]] = 0
    return (low + high) / 2


@numba.njit(nogil=True, cache=True)
def _pairs(
    queries: tuple[np.ndarray, ...],
    gallery: tuple[np.ndarray, ...],
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    (query_blocks, query_starts, query_sizes), (gallery_blocks, gallery_starts, gallery_sizes) = (
        queries,
        gallery,
    )
    units, stride = query_blocks.shape[1], query_blocks.strides[0]
    by_query = np.empty(query_sizes.max() + LANES, _COUNT)
    by_gallery = np.empty(gallery_sizes.max() + LANES, _COUNT)
    tally = np.zeros(units * 64 + 1, np.int64)
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        blocks = gallery_starts[column + 1] - gallery_starts[column]
        by_gallery[: blocks * LANES] = FAR
        for first in range(0, query_sizes[row], _QUERIES):
            offset = (query_starts[row] + first // LANES) * stride + first % LANES * query_blocks.itemsize
            scan(  # type: ignore[call-arg]
                np.int64(query_blocks.ctypes.data) + offset,
                np.int64(gallery_blocks.ctypes.data) + gallery_starts[column] * stride,
                blocks,
                units,
                stride,
                np.int64(by_query.ctypes.data) + first * by_query.itemsize,
                np.int64(by_gallery.ctypes.data),
            )
        out[0, row, column] = _median(by_query, query_sizes[row], tally)
        out[1, row, column] = _median(by_gallery, gallery_sizes[column], tally)


def distances(queries: Packed, gallery: Packed, threads: int | None = None) -> np.ndarray:
    """(2, queries, gallery): from each query to each gallery bag, and from each gallery bag to each query."""
    if queries.blocks.shape[1] != gallery.blocks.shape[1]:
        raise ValueError("barcodes of different lengths cannot be compared")
    out = np.zeros((2, len(queries.sizes), len(gallery.sizes)), np.float32)
    same = queries is gallery
    rows, columns = (
        np.triu_indices(len(queries.sizes), 1) if same else np.indices(out.shape[1:]).reshape(2, -1)
    )
    threads = threads or cores()
    shares = np.array_split(np.arange(len(rows)), 16 * threads)
    sides = [(side.blocks, side.starts, side.sizes) for side in (queries, gallery)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda share: _pairs(sides[0], sides[1], rows[share], columns[share], out), shares))
    return out + out[::-1].transpose(0, 2, 1) if same else out
