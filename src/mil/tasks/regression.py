"""Predicting a number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from mil.cohort.cohort import Cohort
from mil.cohort.values import numbers
from mil.errors import InputError
from mil.tasks.base import Scores, Task

if TYPE_CHECKING:
    from torch import Tensor

    from mil.aggregators.base import Objective

_MIN_PATIENTS = 10


@dataclass
class Regression(Task):
    """Squared error, on a label scaled by the training patients' mean and standard deviation."""

    name = "regression"
    metric = "r2"
    chance = 0.0
    columns = ("label",)

    def parse(self, cohort: Cohort) -> Cohort:
        where = f"{cohort.name}, the column dataset.label of task=regression"
        return cohort.with_slides(cohort.slides.assign(label=numbers(cohort.slides.label, where)))

    def strata(self, cohort: Cohort) -> pd.Series:
        values = cohort.slides.groupby("patient_id").label.mean()
        if len(values) < _MIN_PATIENTS or values.nunique() < 2:
            raise InputError(
                f"Regression needs at least {_MIN_PATIENTS} patients and two values, and {cohort.name} has "
                f"{len(values)} and {values.nunique()}. Check dataset.label and dataset.where."
            )
        parts = min(4, len(values) // 5)
        return cohort.slides.patient_id.map((values.rank(method="first") - 1) * parts // len(values)).astype(
            int
        )

    def fit(self, train: pd.DataFrame, everyone: pd.DataFrame) -> None:
        values = train.groupby("patient_id").label.mean()
        self.state = {"mean": float(values.mean()), "sd": float(values.std(ddof=0)) or 1.0}

    @property
    def outputs(self) -> int:
        return 1

    def objectives(self, slides: pd.DataFrame) -> list[Objective]:
        from mil.aggregators.base import Objective
        from mil.aggregators.layers import full_precision

        def objective(target: float) -> Objective:
            return Objective(lambda logits: (full_precision(logits)[0] - target).square())

        return [objective(target) for target in (slides.label - self.state["mean"]) / self.state["sd"]]

    def estimates(self, logits: Tensor) -> pd.DataFrame:
        return pd.DataFrame({"predicted": logits[:, 0].numpy() * self.state["sd"] + self.state["mean"]})

    def scores(self, predictions: pd.DataFrame) -> Scores:
        import torch
        from torchmetrics.functional.regression import mean_absolute_error, r2_score

        predicted, true = (torch.tensor(predictions[name].to_numpy(float)) for name in ("predicted", "label"))
        # Scaled first, since torchmetrics takes a small sum of squares for zero.
        scaled = [(values - true.mean()) / true.std(correction=0) for values in (predicted, true)]
        r2 = float(r2_score(scaled[0], scaled[1])) if len(true.unique()) > 1 else None
        return {"r2": r2, "mae": float(mean_absolute_error(predicted, true))}
