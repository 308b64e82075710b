"""What one training step costs, at several bag sizes."""

import contextlib
import copy
import time
import weakref
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mil.aggregators.base import Aggregator
from mil.features.bags import Bags
from mil.precision import autocast
from mil.tasks.base import Task
from mil.training.data import Feed


class _PeakMemory(TorchDispatchMode):
    """The most bytes held at once by tensors made inside the block. The CPU's allocator keeps no count."""

    def __init__(self) -> None:
        super().__init__()
        self.live: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for value in result if isinstance(result, tuple | list) else [result]:
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                self.live[value.untyped_storage()] = value.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def step_costs(
    model: Aggregator,
    task: Task,
    slides: pd.DataFrame,
    bags: Bags,
    device: torch.device,
    precision: str,
    most: int | None,
) -> list[dict[str, float]]:
    """Time and peak memory of a forward and backward pass on the cohort's own bags, small to large."""
    model = copy.deepcopy(model).to(device).train()
    by_size = np.argsort(bags.sizes(), kind="stable")
    rows = by_size[np.unique(np.linspace(0, len(bags) - 1, 4).astype(int))]
    feed, rng = Feed(bags.take(rows), np.arange(len(rows)), model), np.random.default_rng(0)
    costs = []
    for index, objective in enumerate(task.objectives(slides.iloc[rows])):
        memory, seconds = _PeakMemory(), []
        for measuring in (memory, contextlib.nullcontext(), contextlib.nullcontext()):
            model.zero_grad()
            started = time.perf_counter()
            with measuring:
                with autocast(precision, device):
                    loss = model(feed.capped(index, device, most, rng), objective).loss(objective)
                loss.backward()
            loss.item()  # waits for the device
            seconds.append(time.perf_counter() - started)
        tiles = min(feed.bags.entries[index].tiles, most or np.inf)
        costs.append(
            {"tiles": int(tiles), "ms": round(min(seconds) * 1e3, 3), "mb": round(memory.peak / 1e6, 3)}
        )
    return costs
