"""Training one model on one split."""

import logging
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from mil.aggregators.base import Aggregator
from mil.features.bags import Bags
from mil.files import atomic
from mil.precision import choose_precision
from mil.tasks.base import Task
from mil.training.data import Feed, bag_numbers
from mil.training.module import MILModule
from mil.training.recipe import Recipe
from mil.training.replay import recordable
from mil.training.resident import Resident, ResidentFeed

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Fitted:
    model: Aggregator
    predictions: pd.DataFrame
    history: pd.DataFrame
    precision: str
    seconds: float


class _Keeper(Callback):
    """Reports each epoch, and saves the training state between epochs when enough work would be lost."""

    def __init__(
        self, module: MILModule, path: Path | None, every: float, report: Callable[[History, float], None]
    ) -> None:
        self.module, self.path, self.every, self.report = module, path, every, report
        self.started = self.saved = time.perf_counter()
        self.resumed = (
            torch.load(path, map_location="cpu", weights_only=True) if path and path.exists() else None
        )
        if self.resumed:
            module.model.load_state_dict(self.resumed["model"])
            module.history = self.resumed["history"]
            self.started -= self.resumed["seconds"]

    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.resumed:
            trainer.optimizers[0].load_state_dict(self.resumed["optimizer"])
            trainer.precision_plugin.load_state_dict(self.resumed["scaler"])

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.report(self.module.history, self.seconds())
        if self.path and self.module.history and time.perf_counter() - self.saved >= self.every:
            state = {
                "model": self.module.model.state_dict(),
                "optimizer": trainer.optimizers[0].state_dict(),
                "scaler": trainer.precision_plugin.state_dict(),
                "history": self.module.history,
                "seconds": self.seconds(),
            }
            with atomic(self.path) as temporary, temporary.open("wb") as file:
                torch.save(state, file)
            self.saved = time.perf_counter()


def fit(
    build: Callable[[int, int], Aggregator],
    task: Task,
    recipe: Recipe,
    slides: pd.DataFrame,
    bags: Bags,
    roles: np.ndarray,
    device: torch.device | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 30,
    report: Callable[[History, float], None] = lambda history, seconds: None,
    resident: Resident | None = None,
) -> Fitted:
    """Train `build(width, outputs)` on the slides whose role is `train` and predict those that are `test`.

    Training continues from `checkpoint` if it exists. `report` is given the history and seconds so far.
    """
    device = device or torch.device("cpu")
    train, test = (np.flatnonzero(roles == role) for role in ("train", "test"))
    task.fit(slides.iloc[train], slides)
    torch.manual_seed(recipe.seed)
    model = build(bags.width, task.outputs)

    def side(rows: np.ndarray) -> tuple[pd.DataFrame, Feed]:
        chosen = slides.iloc[rows]
        own = bags.take(rows), bag_numbers(chosen, recipe.bags, task.columns), model
        return chosen, ResidentFeed(*own, resident) if resident else Feed(*own)

    module = MILModule(model, task, recipe, side(train), side(test))
    tiles = np.minimum(bags.sizes(), recipe.max_tiles or np.inf)
    precision = choose_precision(recipe.precision, device, model.work(tiles.mean()), len(np.unique(tiles)))
    keeper = _Keeper(module, checkpoint, checkpoint_seconds, report)
    # Lightning sets this so that processes can fork. It has every optimiser step look for NVIDIA's library.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with warnings.catch_warnings(), recordable(device):
        warnings.filterwarnings("ignore", module="lightning")
        Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            precision=precision,  # type: ignore[arg-type]
            max_epochs=recipe.max_epochs - len(module.history),
            callbacks=[keeper],
            plugins=[LightningEnvironment()],  # a job is one process, whatever Slurm's variables say
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module)
    report(module.history, keeper.seconds())
    return Fitted(
        model.cpu().eval(), module.predictions, pd.DataFrame(module.history), precision, keeper.seconds()
    )
