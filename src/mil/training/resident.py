"""Feeding a GPU: bags stay on it while there is room, and the rest come through pinned memory, a step ahead."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mil.aggregators.base import Aggregator, Bag
from mil.features.bags import Bags
from mil.prefetch import ahead
from mil.training.data import Feed


@dataclass
class Resident:
    """The arrays that one process keeps on its GPU from run to run, by content."""

    reserve: int  # bytes to leave free, for the steps of every run on that GPU
    arrays: dict[tuple[str | None, str], Tensor] = field(default_factory=dict)

    def has_room(self, device: torch.device) -> bool:
        return torch.cuda.mem_get_info(device)[0] > self.reserve


class ResidentFeed(Feed):
    def __init__(self, bags: Bags, numbers: np.ndarray, model: Aggregator, resident: Resident) -> None:
        super().__init__(bags, numbers, model, keep=False)
        self._resident = resident
        self._placed: dict[int, dict[str, Tensor]] = {}
        self._full = False

    def whole(self, index: int, device: torch.device) -> Bag:
        if index in self._placed:
            return Bag.of(self._placed[index], device)
        tiles, derivation, kept = self._tiles(index), self.model.derivation, self._resident.arrays
        arrays = {"features": tiles.features, "coords": tiles.coords} if self.model.reads_tiles else {}
        keys = {name: (tiles.digest, name) for name in arrays}
        if derivation:
            arrays["derived"] = self.bags.cache.derive(derivation, tiles)
            keys["derived"] = tiles.digest, derivation.key
        here = {name: torch.as_tensor(array) for name, array in arrays.items() if array is not None}
        if missing := [name for name in here if keys[name] not in kept]:
            self._full = self._full or not self._resident.has_room(device)
            if self._full:
                pin = torch.Tensor.pin_memory if device.type == "cuda" else torch.clone
                return Bag.of({name: pin(array) for name, array in here.items()}, device)
            kept |= {keys[name]: here[name].to(device, copy=True) for name in missing}
        self._placed[index] = {name: kept[keys[name]] for name in here}
        self.settled = len(self._placed) == len(self)
        return Bag.of(self._placed[index], device)

    def epoch(
        self, order: Sequence[int], device: torch.device, most: int | None, rng: np.random.Generator
    ) -> Iterator[Bag]:
        if most is not None or self.settled:
            return super().epoch(order, device, most, rng)
        return ahead(lambda index: self.whole(index, device), order, threads=2)
