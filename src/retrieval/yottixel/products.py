"""The barcode distance as matrix products, for tensor cores. With bits as ±1, x·y = bits − 2 × Hamming.

Storing the products would take longer than making them, so one Triton kernel keeps only the best of each.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

_SPAN = 128  # barcodes of each side that one program compares
_BAGS = 512  # at a time: results take memory for each barcode and each bag of the other side
_TUNING = {"num_warps": 4, "num_stages": 3}


@triton.jit(do_not_specialize=["n_left", "n_right", "spans_left", "spans_right"])
def _best_products(  # type: ignore[no-untyped-def]  # Triton would compile the annotations
    left, right, left_spans, right_spans, there, back, n_left, n_right, spans_left, spans_right,
    BITS: tl.constexpr, STEP: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0)
    # Programs that run together share barcodes, which then stay in the cache.
    i, j = tl.swizzle2d(program // spans_right, program % spans_right, spans_left, spans_right, 32)
    # A span that overruns its bag repeats the last barcode, which changes no maximum.
    lanes, last_row, last_column = (
        tl.arange(0, SPAN),
        tl.load(left_spans + 3 * i + 1),
        tl.load(right_spans + 3 * j + 1),
    )
    rows, columns = tl.load(left_spans + 3 * i) + lanes, tl.load(right_spans + 3 * j) + lanes
    mine = left + tl.minimum(rows, last_row)[:, None] * BITS + tl.arange(0, STEP)[None, :]
    theirs = right + tl.minimum(columns, last_column)[None, :] * BITS + tl.arange(0, STEP)[:, None]
    products = tl.zeros((SPAN, SPAN), tl.int32)
    for bit in range(0, BITS, STEP):
        products = tl.dot(tl.load(mine + bit), tl.load(theirs + bit), products, out_dtype=tl.int32)
    there += tl.load(right_spans + 3 * j + 2) * n_left
    back += tl.load(left_spans + 3 * i + 2) * n_right
    tl.atomic_max(there + rows, tl.max(products, 1), rows <= last_row, sem="relaxed")
    tl.atomic_max(back + columns, tl.max(products, 0), columns <= last_column, sem="relaxed")


class _Side:
    """Bags end to end, cut into spans of (first barcode, the bag's last barcode, bag)."""

    def __init__(self, bags: Sequence[np.ndarray], device: torch.device) -> None:
        octets = torch.from_numpy(np.concatenate(bags).view(np.uint8)).to(device)
        bits = (octets[:, :, None] >> torch.arange(8, dtype=torch.uint8, device=device) & 1).flatten(1)
        self.signs = bits.view(torch.int8).mul_(2).sub_(1)
        edges = np.cumsum([0, *map(len, bags)])
        spans = [
            (first, end - 1, bag)
            for bag, (start, end) in enumerate(itertools.pairwise(edges.tolist()))
            for first in range(start, end, _SPAN)
        ]
        self.spans, self.edges = torch.tensor(spans, device=device), torch.tensor(edges, device=device)

    def worst(self, other: "_Side") -> Tensor:
        """The lowest product there can be, for each of the other side's bags and each barcode here."""
        barcodes, bits = self.signs.shape
        return self.signs.new_full((len(other.edges) - 1, barcodes), -bits, dtype=torch.int32)

    def medians(self, best: Tensor) -> Tensor:
        """Distances (other bags, bags) from the best products. Offsets keep the bags apart in one sort."""
        barcodes, bits = self.signs.shape
        starts, sizes = self.edges[:-1], self.edges.diff()
        offsets = torch.repeat_interleave(sizes, output_size=barcodes).int() * (2 * bits + 1)
        ordered = (best + offsets).sort().values - offsets
        return (2 * bits - ordered[:, starts + (sizes - 1) // 2] - ordered[:, starts + sizes // 2]) / 4


def _distances(mine: _Side, theirs: _Side) -> np.ndarray:
    there, back, bits = mine.worst(theirs), theirs.worst(mine), mine.signs.shape[1]
    _best_products[(len(mine.spans) * len(theirs.spans),)](
        *(mine.signs, theirs.signs, mine.spans, theirs.spans, there, back),
        *(len(mine.signs), len(theirs.signs), len(mine.spans), len(theirs.spans)),
        *(bits, math.gcd(bits, 128), _SPAN),
        **_TUNING,
    )
    return torch.stack([mine.medians(there).T, theirs.medians(back)]).cpu().numpy()


def distances_by_product(
    queries: Sequence[np.ndarray], gallery: Sequence[np.ndarray], device: torch.device
) -> np.ndarray:
    """The same as `hamming.distances`."""
    left, right = (
        [_Side(bags[start : start + _BAGS], device) for start in range(0, len(bags), _BAGS)]
        for bags in (queries, gallery)
    )
    with torch.cuda.device_of(left[0].signs):
        return np.block([[_distances(mine, theirs) for theirs in right] for mine in left])
