"""The models of one setting, whose predictions are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mil.cohort.splits import TUNE
from mil.errors import InputError, bullets
from mil.features.formats import FeatureFile, read_features, require_alike
from mil.features.tiles import Tiles
from mil.tasks.base import Task
from slidebench import runs
from slidebench.model import Model


@dataclass(frozen=True)
class Prediction:
    values: dict[str, float]  # `p_<class>` for each class, `risk`, or `predicted`
    attention: np.ndarray | None  # a score for each tile


@dataclass(frozen=True)
class Ensemble:
    runs: Sequence[runs.Run]
    models: Sequence[Model]

    @staticmethod
    def load(folder: Path) -> "Ensemble":
        found = runs.finished(folder)
        found = [run for run in found if run.metrics["fold"] != TUNE] or found
        if not found:
            raise InputError(f"{folder} holds no finished run. Point at a folder under output_dir/runs.")
        settings = {(run.metrics["data_digest"], run.metrics["setting_digest"]): run for run in found}
        if len(settings) > 1:
            named = (
                f"{run.folder} {run.metrics['task']} {run.metrics['setting']}" for run in settings.values()
            )
            raise InputError(
                f"{folder} holds runs of {len(settings)} settings, and an ensemble is of one. Choose a deeper"
                f" folder, or copy one setting's runs into their own. One run of each:{bullets(named)}"
            )
        return Ensemble(found, [Model.load(run.folder / "model.ckpt") for run in found])

    @property
    def task(self) -> Task:
        return self.models[0].task

    @property
    def facts(self) -> dict[str, Any]:
        return self.models[0].facts

    def only(self, chosen: Sequence[int] | np.ndarray) -> "Ensemble":
        return Ensemble([self.runs[i] for i in chosen], [self.models[i] for i in chosen])

    def predict(self, features: Any, coords: Any = None, attention: bool = True) -> Prediction:
        """For one slide: a feature file, or a tensor or array (N, D) with coordinates (N, 2) for graph models."""
        provenance: dict[str, Any] = {}
        if isinstance(features, str | Path):
            tiles, about = read_features(FeatureFile(Path(features)))
            provenance = about.provenance
        else:
            tiles = features if isinstance(features, Tiles) else Tiles.of(features, coords)
        require_alike("The slide", tiles.features.shape[1], provenance, self.facts)
        bag, estimates, scores = (
            self.models[0].bag(tiles),
            [],
            [],
        )  # one setting, so one graph serves them all
        for model in self.models:
            output = model.aggregator(bag)
            estimates.append(model.task.estimates(output.logits[None].cpu().double()))
            if attention and output.attention:
                scores.append(output.attention().float().cpu())
        values = pd.concat(estimates).mean(skipna=False)
        if not np.isfinite(values).all():
            raise InputError("The prediction is not finite. Check the scale of the features.")
        return Prediction(values.to_dict(), torch.stack(scores).mean(0).numpy() if scores else None)
