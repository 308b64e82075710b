"""The barcode distance as matrix products, for tensor cores. With bits as ±1, x·y = bits − 2 × Hamming."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_EXACT_BITS = 2048  # float16 holds every whole number up to here, so every partial sum is exact
_LANES = 64
_BLOCK_VALUES = 2**29


class _Side:
    """Bags end to end, each filled to a multiple of `_LANES` with copies of its last barcode."""

    def __init__(self, bags: Sequence[np.ndarray], device: torch.device) -> None:
        filled = [bag.take(np.arange(-(-len(bag) // _LANES) * _LANES), axis=0, mode="clip") for bag in bags]
        octets = torch.from_numpy(np.concatenate(filled).view(np.uint8)).to(device)
        bits = (octets[:, :, None] >> torch.arange(8, dtype=torch.uint8, device=device) & 1).flatten(1)
        self.signs = bits.half().mul_(2).sub_(1)
        self.sizes, lengths = (
            torch.tensor([len(bag) for bag in some], device=device) for some in (bags, filled)
        )
        self.starts = lengths.cumsum(0) - lengths
        self.bag = torch.repeat_interleave(lengths)
        self.filler = (
            torch.arange(len(self.bag), device=device) - self.starts[self.bag] >= self.sizes[self.bag]
        )

    def medians(self, products: Tensor) -> Tensor:
        """Each bag's median distance, from the best products (barcodes, others) of its barcodes."""
        bits = self.signs.shape[1]
        distances = ((bits - products.int()) // 2).masked_fill_(self.filler[:, None], bits + 1)
        offsets = (self.bag * (bits + 2)).int()[:, None]
        ordered = (distances + offsets).sort(0).values - offsets
        return (ordered[self.starts + (self.sizes - 1) // 2] + ordered[self.starts + self.sizes // 2]) / 2


def distances_by_product(
    queries: Sequence[np.ndarray], gallery: Sequence[np.ndarray], device: torch.device
) -> np.ndarray:
    """The same as `hamming.distances`."""
    mine, theirs = _Side(queries, device), _Side(gallery, device)
    there = torch.full((len(mine.bag), len(gallery)), -torch.inf, device=device)
    back = torch.full((len(queries), len(theirs.bag)), -torch.inf, device=device)
    step = max(_BLOCK_VALUES // len(theirs.bag) // _LANES, 1) * _LANES
    for start in range(0, len(mine.bag), step):
        rows = slice(start, start + step)
        parts = zip(mine.signs[rows].split(_EXACT_BITS, 1), theirs.signs.split(_EXACT_BITS, 1))
        products, *more = (left @ right.T for left, right in parts)
        for part in more:
            products = products.float() + part
        by_row = products.unflatten(1, (-1, _LANES)).amax(2).float()
        there[rows].scatter_reduce_(1, theirs.bag[::_LANES].expand_as(by_row), by_row, "amax")
        by_column = products.unflatten(0, (-1, _LANES)).amax(1).float()
        back.scatter_reduce_(0, mine.bag[rows][::_LANES, None].expand_as(by_column), by_column, "amax")
    return torch.stack([mine.medians(there), theirs.medians(back.T).T]).cpu().numpy()
