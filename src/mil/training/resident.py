"""Feeding a GPU: bags stay on it while there is room, and the rest come through pinned memory, a step ahead."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from mil.aggregators.base import Bag
from mil.prefetch import ahead
from mil.training.data import Feed

_SPARE = 0.3  # of the GPU's memory, left for the activations of every run on it


def has_room(device: torch.device) -> bool:
    free, total = torch.cuda.mem_get_info(device) if device.type == "cuda" else (0, 1)
    return free > _SPARE * total


class ResidentFeed(Feed):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)  # type: ignore[arg-type]
        self._resident: dict[int, Bag] = {}
        self._full = False

    def whole(self, index: int, device: torch.device) -> Bag:
        if index not in self._resident:
            bag = super().whole(index, device)
            self._full = self._full or not has_room(device)
            if self._full:
                return bag.converted(torch.Tensor.pin_memory if device.type == "cuda" else torch.clone)
            self._resident[index] = bag.converted(lambda array: array.to(device, copy=True))
        return self._resident[index].converted(
            lambda array: array
        )  # a bag keeps its casts, so each step's is new

    def epoch(
        self, order: Sequence[int], device: torch.device, most: int | None, rng: np.random.Generator
    ) -> Iterator[Bag]:
        if most is not None or len(self._resident) == len(self):
            return super().epoch(order, device, most, rng)
        return ahead(lambda index: self.whole(index, device), order, threads=2)
