"""The one Lightning module, for every aggregator and task."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from mil.aggregators.base import Aggregator, Bag, Objective
from mil.errors import InputError
from mil.tasks.base import Task
from mil.training.data import Feed
from mil.training.recipe import Recipe
from mil.training.replay import Replay

Step = tuple[int, Bag, Objective]
_WORTH_RECORDING = 4  # epochs to come


class MILModule(LightningModule):
    """One bag a step. The held-out slides are scored after each epoch, and never influence training."""

    def __init__(
        self,
        model: Aggregator,
        task: Task,
        recipe: Recipe,
        train: tuple[pd.DataFrame, Feed],
        test: tuple[pd.DataFrame, Feed],
    ) -> None:
        super().__init__()
        self.model, self.task, self.recipe = model, task, recipe
        (slides, self.train_feed), (self.test_slides, self.test_feed) = train, test
        self.objectives = task.objectives(slides.iloc[[rows[0] for rows in self.train_feed.members]])
        self.history: list[dict[str, Any]] = []
        self.predictions = pd.DataFrame()
        self._losses: list[Tensor] = []
        self._groups: list[dict[str, Any]] = []
        self.replay: Replay | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = list(self.model.parameters())
        groups = [{"params": [p for p in parameters if (p.ndim > 1) == decays]} for decays in (True, False)]
        return torch.optim.AdamW(groups, lr=0.0, weight_decay=0.0, fused=True)

    def train_dataloader(self) -> "_Epochs":
        return _Epochs(self)

    def epoch(self) -> Iterator[Step]:
        """Everything random in an epoch follows from the seed and its number, so a resumed run is exact."""
        rng = np.random.default_rng([self.recipe.seed, len(self.history)])
        torch.manual_seed(int(rng.integers(2**63)))
        order = rng.permutation(len(self.train_feed)).tolist()
        for index, bag in zip(order, self.train_feed.epoch(order, self.device, self.recipe.max_tiles, rng)):
            yield index, bag, self.objectives[index]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # a bag moves its own tensors

    def on_train_start(self) -> None:
        self._groups = self.trainer.optimizers[0].param_groups

    def training_step(self, batch: Step, index: int) -> Tensor | None:
        decayed, spared = self._groups
        progress = (len(self.history) + index / len(self.objectives)) / self.recipe.max_epochs
        decayed["lr"], decayed["weight_decay"] = self.recipe.schedule.at(progress)
        spared["lr"] = decayed["lr"]
        number, bag, objective = batch

        def forward() -> Tensor:
            return self.model(bag, objective).loss(objective)

        loss = self.replay.step(number, forward) if self.replay else forward()
        self._losses.append(loss.detach())
        return None if self.replay else loss  # a replay has made its own backward pass

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        if self.replay:
            return
        for group in self._groups:  # the optimiser's own method takes longer than a small model's layer
            for parameter in group["params"]:
                parameter.grad = None

    def on_train_epoch_end(self) -> None:
        epoch = len(self.history) + 1
        loss = torch.stack(self._losses).mean().item()
        self._losses.clear()
        if epoch < self.recipe.max_epochs:
            with self.trainer.precision_plugin.forward_context():
                logits = self._held_out_logits()
        else:
            logits = self._held_out_logits()  # in float32, as `predict` will on any hardware
        if not (math.isfinite(loss) and logits.isfinite().all()):
            raise InputError(
                f"The loss or the predictions became non-finite in epoch {epoch}. "
                "Lower optimizer.lr, set trainer.precision=32-true, or check the scale of the features."
            )
        self.predictions = self.task.predictions(self.test_slides, self.task.estimates(logits))
        rates = {name: self._groups[0][name] for name in ("lr", "weight_decay")}
        self.history.append(
            {"epoch": epoch, "train_loss": loss, **rates, self.task.metric: self.task.score(self.predictions)}
        )
        if not self.replay and self.recipe.max_epochs - epoch >= _WORTH_RECORDING and self._repeats():
            self.replay = Replay(self.model)

    def teardown(self, stage: str) -> None:
        self.replay = None

    def _repeats(self) -> bool:
        """Whether each bag's step is the same work in every epoch. float16's loss scale is not."""
        fixed = self.train_feed.settled and self.recipe.max_tiles is None
        return fixed and self.model.replayable and self.trainer.precision != "16-mixed"

    @torch.no_grad()
    def _held_out_logits(self) -> Tensor:
        self.model.eval()
        feed = self.test_feed
        logits = torch.stack(
            [self.model(feed.whole(index, self.device)).logits for index in range(len(feed))]
        )
        self.model.train()
        return logits.cpu().double()[feed.numbers]


class _Epochs:
    def __init__(self, module: MILModule) -> None:
        self.module = module

    def __len__(self) -> int:
        return len(self.module.train_feed)

    def __iter__(self) -> Iterator[Step]:
        return self.module.epoch()
