"""What every aggregator takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mil.features.derived import Derivation
from mil.features.tiles import Tiles


class Bag:
    """One bag. Its tensors are made on first use, so a model pays only for what it reads."""

    def __init__(self, tiles: Tiles, derived: np.ndarray | None, device: torch.device) -> None:
        self.arrays: dict[str, Any] = {"features": tiles.features, "coords": tiles.coords, "derived": derived}
        self.device = device

    def _tensor(self, name: str) -> Tensor:
        return torch.as_tensor(self.arrays[name]).to(self.device, non_blocking=True)

    @staticmethod
    def of(arrays: dict[str, Tensor], device: torch.device) -> "Bag":
        """From arrays that are on the device already, or in pinned memory."""
        bag = Bag(Tiles(np.empty(0)), None, device)
        bag.arrays |= arrays
        return bag

    @cached_property
    def features(self) -> Tensor:
        """(N, D), in the type that matrix products are done in."""
        kind = self.device.type
        dtype = (
            torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.get_default_dtype()
        )
        return self._tensor("features").to(dtype)

    @cached_property
    def coords(self) -> Tensor:
        """(N, 2), for aggregators that declare `needs_coords`."""
        return self._tensor("coords").float()

    @cached_property
    def derived(self) -> Tensor:
        """The result of the aggregator's `derivation`."""
        return self._tensor("derived")


@dataclass(frozen=True)
class Objective:
    """What a bag is trained towards, for aggregators with losses of their own."""

    loss: Callable[[Tensor], Tensor]  # the task's loss of any logits
    label: int | None = None  # the true class, if the task has classes


@dataclass(frozen=True)
class Output:
    logits: Tensor  # (outputs,)
    embedding: Tensor  # the slide as one vector
    attention: Callable[[], Tensor] | None = None  # gives one score per tile; training never calls it
    losses: dict[str, Tensor] = field(default_factory=dict)  # weighted terms to add to the task's loss
    task_weight: float = 1.0

    def loss(self, objective: Objective) -> Tensor:
        task = objective.loss(self.logits)
        return sum(self.losses.values(), task if self.task_weight == 1 else self.task_weight * task)


class Aggregator(nn.Module):
    """Subclasses are built as `cls(width, outputs, **settings)` and implement `forward`."""

    derivation: Derivation | None = None  # what to compute once per bag and find in `bag.derived`
    order_invariant = True
    reads_tiles = True  # false if `bag.derived` is all that training needs
    # True promises that a bag always takes the same kernels: no tensor's value is read in Python, and
    # all chance is torch's. A GPU then replays its steps.
    replayable = False

    @property
    def needs_coords(self) -> bool:
        return self.derivation is not None and self.derivation.needs_coords

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        raise NotImplementedError

    def work(self, tiles: float) -> float:
        """Roughly the multiply-adds of a forward pass."""
        return (tiles if self.reads_tiles else 1) * sum(parameter.numel() for parameter in self.parameters())

    def bag(self, tiles: Tiles) -> Bag:
        """A bag for this model, with nothing cached."""
        derived = self.derivation(tiles) if self.derivation else None
        return Bag(tiles, derived, next(self.parameters()).device)
