"""What every task provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from mil.cohort.cohort import Cohort

if TYPE_CHECKING:
    from torch import Tensor

    from mil.aggregators.base import Objective

Scores = dict[str, float | None]


class Task(ABC):
    """`fit` learns from the training slides alone, and leaves plain values in `state` for the checkpoint."""

    name: ClassVar[str]
    metric: ClassVar[str]  # the score that is compared; higher is better
    chance: ClassVar[float]
    columns: ClassVar[tuple[str, ...]]  # of the cohort
    state: dict[str, Any]

    @abstractmethod
    def parse(self, cohort: Cohort) -> Cohort:
        """The cohort with its targets in the form that this task scores."""

    @abstractmethod
    def strata(self, cohort: Cohort) -> pd.Series:
        """What splits keep in proportion. Refuses a cohort that cannot be trained on."""

    @abstractmethod
    def fit(self, train: pd.DataFrame, everyone: pd.DataFrame) -> None: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def objectives(self, slides: pd.DataFrame) -> list[Objective]: ...

    @abstractmethod
    def estimates(self, logits: Tensor) -> pd.DataFrame:
        """Numeric predictions, which may be averaged over an ensemble, from float64 logits."""

    def predictions(self, slides: pd.DataFrame, estimates: pd.DataFrame) -> pd.DataFrame:
        """The rows of predictions.csv."""
        known = [column for column in ("slide_id", "patient_id", *self.columns) if column in slides]
        return pd.concat([slides[known].reset_index(drop=True), estimates], axis=1)

    @abstractmethod
    def scores(self, predictions: pd.DataFrame) -> Scores:
        """Every score, with None for one that these slides leave undefined."""

    def score(self, predictions: pd.DataFrame) -> float | None:
        return self.scores(predictions)[self.metric]

    def notes(self, predictions: pd.DataFrame) -> dict[str, Any]:
        """Facts to record beside the scores."""
        return {}
