"""A trained run, ready to predict."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from mil.aggregators.base import Aggregator, Bag, Output
from mil.errors import InputError
from mil.features.bags import Bags
from mil.features.tiles import Tiles
from mil.tasks.base import Task
from mil.training.data import Feed
from slidebench.config import build
from slidebench.runs import FORMAT_VERSION


@dataclass(frozen=True)
class Model:
    aggregator: Aggregator
    task: Task
    facts: dict[str, Any]  # the rest of the checkpoint

    @staticmethod
    def load(file: Path | BinaryIO) -> "Model":
        try:
            facts = torch.load(file, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(
                f"{file} is missing or damaged. Delete that run's folder and train it again."
            ) from error
        if facts["format_version"] > FORMAT_VERSION:
            raise InputError(f"{file} was written by a newer slidebench. Upgrade to read it.")
        task = build(facts["task"], Task)  # type: ignore[type-abstract]
        task.state = facts["task_state"]
        aggregator = build(facts["aggregator"], Aggregator, facts["width"], task.outputs)
        aggregator.load_state_dict(facts.pop("state_dict"))
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return Model(aggregator.to(device).eval().requires_grad_(False), task, facts)

    def outputs(self, bags: Bags, numbers: np.ndarray) -> Iterator[Output]:
        """For each bag. `numbers` says which bag each slide is in."""
        feed, device = (
            Feed(bags, numbers, self.aggregator, keep=False),
            next(self.aggregator.parameters()).device,
        )
        return (self.aggregator(feed.whole(index, device)) for index in range(len(feed)))

    def bag(self, tiles: Tiles) -> Bag:
        if self.aggregator.needs_coords and tiles.coords is None:
            raise InputError(
                f"{self.facts['aggregator']['name']} needs the tiles' coordinates, and there are none."
            )
        return self.aggregator.bag(tiles)

    def embed(self, bags: Bags) -> np.ndarray:
        return np.stack(
            [output.embedding.cpu().numpy() for output in self.outputs(bags, np.arange(len(bags)))]
        )
