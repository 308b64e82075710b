"""Feeding bags to a model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch

from mil.aggregators.base import Aggregator, Bag
from mil.features.bags import Bags
from mil.features.tiles import Tiles, join

_KEEP_BYTES = 2**28
_NO_TILES = Tiles(np.zeros((0, 0), np.float32))


def bag_numbers(slides: pd.DataFrame, bags: str, targets: tuple[str, ...]) -> np.ndarray:
    """Each slide's bag. Slides of one patient with different targets are never in one."""
    if bags == "slide":
        return np.arange(len(slides))
    keys = ["patient_id", *(column for column in targets if column in slides)]
    return slides.groupby(keys, sort=False, dropna=False).ngroup().to_numpy(copy=True)


class Feed:
    """The bags of some slides, made ready for one model. `numbers` says which bag each slide is in."""

    settled = False  # every bag has a fixed place on the device

    def __init__(self, bags: Bags, numbers: np.ndarray, model: Aggregator, keep: bool = True) -> None:
        self.bags, self.numbers, self.model = bags, numbers, model
        self.members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
        # Opening a small bag costs as much as a small model's step, so the first ones stay in memory.
        self._kept: dict[int, tuple[Tiles, np.ndarray | None]] = {}
        self._room = _KEEP_BYTES * keep

    def __len__(self) -> int:
        return len(self.members)

    def _tiles(self, index: int) -> Tiles:
        return join([self.bags[row] for row in self.members[index]])

    def whole(self, index: int, device: torch.device) -> Bag:
        if index in self._kept:
            return Bag(*self._kept[index], device)
        tiles, derivation = self._tiles(index), self.model.derivation
        derived = self.bags.cache.derive(derivation, tiles) if derivation else None
        needed = tiles if self.model.reads_tiles else _NO_TILES
        size = needed.features.nbytes + (0 if derived is None else derived.nbytes)
        if size < min(self._room, 2**20):
            self._room -= size
            self._kept[index] = needed.take(np.arange(len(needed))), derived
        return Bag(tiles, derived, device)

    def epoch(
        self, order: Sequence[int], device: torch.device, most: int | None, rng: np.random.Generator
    ) -> Iterator[Bag]:
        return (self.capped(index, device, most, rng) for index in order)

    def capped(self, index: int, device: torch.device, most: int | None, rng: np.random.Generator) -> Bag:
        """At most `most` tiles, drawn from the whole bag and kept in order."""
        if most is None or len(tiles := self._tiles(index)) <= most:
            return self.whole(index, device)
        return self.model.bag(tiles.take(np.sort(rng.choice(len(tiles), most, replace=False))))
