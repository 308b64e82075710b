"""Predicting the time to an event, with censoring."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mil.cohort.cohort import Cohort
from mil.errors import InputError, listing, require_number
from mil.tasks.base import Scores, Task

if TYPE_CHECKING:
    from torch import Tensor

    from mil.aggregators.base import Objective

_MIN_EVENTS = 5


@dataclass
class Survival(Task):
    """A hazard for each of `bins` intervals, which hold equal shares of the training patients' events.

    A model gives each hazard's log-odds against the training patients' own, so it starts near the right level.
    """

    bins: int = 4

    name = "survival"
    metric = "c_index"
    chance = 0.5
    columns = ("time", "event")

    def __post_init__(self) -> None:
        require_number("task.bins", self.bins, 1, 1000, whole=True)

    def parse(self, cohort: Cohort) -> Cohort:
        slides = cohort.slides
        if (slides.time < 0).any():
            raise InputError(
                f"{cohort.name}: times cannot be negative, but {listing(slides.slide_id[slides.time < 0])}"
                " are. Correct or blank them."
            )
        outcomes = slides.drop_duplicates(["patient_id", "time", "event"]).patient_id
        if outcomes.duplicated().any():
            several = listing(outcomes[outcomes.duplicated()].unique())
            raise InputError(
                f"{cohort.name}: a patient has one time and event, but {several} have several. Make their"
                " rows agree."
            )
        return cohort.with_slides(slides.astype({"event": int}))

    def strata(self, cohort: Cohort) -> pd.Series:
        events = cohort.slides.patient_id[cohort.slides.event == 1].nunique()
        if events < _MIN_EVENTS:
            raise InputError(
                f"Survival needs at least {_MIN_EVENTS} patients with an event, and {cohort.name} has"
                f" {events}. Check dataset.event."
            )
        return cohort.slides.event

    def fit(self, train: pd.DataFrame, everyone: pd.DataFrame) -> None:
        patients = train.drop_duplicates("patient_id")
        times = patients.time[patients.event == 1]
        if times.empty:
            raise InputError("No training patient has an event. Use another split.")
        self.state = {"edges": np.quantile(times, np.linspace(0, 1, self.bins + 1)).tolist()}
        survived = self._survived(patients)
        events = np.bincount(survived[patients.event == 1], minlength=self.bins)
        survivors = (survived[:, None] > np.arange(self.bins)).sum(0)
        self.state["baseline"] = np.log((events + 0.5) / (survivors + 0.5)).tolist()

    def _survived(self, slides: pd.DataFrame) -> np.ndarray:
        """Whole intervals. A censored patient counts as surviving each of which they saw at least half."""
        edges = np.array(self.state["edges"])
        until_event = np.searchsorted(edges[1:-1], slides.time, side="right")
        until_censored = np.searchsorted((edges[:-1] + edges[1:]) / 2, slides.time, side="right")
        return np.where(slides.event == 1, until_event, until_censored)

    @property
    def outputs(self) -> int:
        return self.bins

    def objectives(self, slides: pd.DataFrame) -> list[Objective]:
        import torch

        from mil.aggregators.base import Objective
        from mil.aggregators.layers import full_precision

        baseline = functools.cache(lambda device: torch.tensor(self.state["baseline"], device=device))

        def objective(survived: int, event: bool) -> Objective:
            def loss(logits: Tensor) -> Tensor:
                hazards = full_precision(logits) + baseline(logits.device)
                surviving = torch.nn.functional.softplus(hazards[: survived + event]).sum()
                return surviving - hazards[survived] if event else surviving

            return Objective(loss)

        return [
            objective(int(bins), bool(event)) for bins, event in zip(self._survived(slides), slides.event)
        ]

    def estimates(self, logits: Tensor) -> pd.DataFrame:
        """Risk is minus the expected number of intervals survived."""
        hazards = logits + logits.new_tensor(self.state["baseline"])
        return pd.DataFrame({"risk": -(-hazards).sigmoid().cumprod(1).sum(1).numpy()})

    def scores(self, predictions: pd.DataFrame) -> Scores:
        patients = predictions.groupby("patient_id")[["time", "event", "risk"]].agg(
            {"time": "first", "event": "first", "risk": "mean"}
        )
        return {"c_index": concordance(*patients.to_numpy(float).T)}


def concordance(time: np.ndarray, event: np.ndarray, risk: np.ndarray) -> float | None:
    """Harrell's C. A patient censored at the time of another's event outlived them; equal risks count half."""
    agreeing, pairs = 0.0, 0
    for first in np.flatnonzero(event):
        later = risk[(time > time[first]) | ((time == time[first]) & (event == 0))]
        agreeing += (later < risk[first]).sum() + (later == risk[first]).sum() / 2
        pairs += len(later)
    return float(agreeing / pairs) if pairs else None
