"""Predicting a class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mil.cohort.cohort import Cohort
from mil.errors import InputError, listing
from mil.tasks.base import Scores, Task

if TYPE_CHECKING:
    from torch import Tensor

    from mil.aggregators.base import Objective


@dataclass
class Classification(Task):
    """Cross-entropy. `class_weights` makes every class count the same in the loss."""

    class_weights: bool = False
    min_patients: int = 5

    name = "classification"
    metric = "auroc"
    chance = 0.5
    columns = ("label",)

    def parse(self, cohort: Cohort) -> Cohort:
        return cohort

    def strata(self, cohort: Cohort) -> pd.Series:
        patients = cohort.slides.groupby("label").patient_id.nunique()
        if len(patients) < 2:
            raise InputError(
                f"{cohort.name} has a single class, {patients.index[0]!r}, and classification needs at least"
                " two. Check dataset.label, dataset.where and dataset.classes."
            )
        rare = patients[patients < self.min_patients]
        if len(rare):
            dropped = ",".join(f"{_key(label)}:null" for label in rare.index[:20])
            raise InputError(
                f"Each class needs at least {self.min_patients} patients, but {cohort.name} has"
                f" {listing((f'{label} ({n})' for label, n in rare.items()), 20)}. Drop them with"
                f" 'dataset.classes={{{dropped}}}', merge them by giving another class's name in place of"
                " null, or choose the classes to keep with dataset.where. For a numeric label use"
                " task=regression."
            )
        return cohort.slides.label

    def fit(self, train: pd.DataFrame, everyone: pd.DataFrame) -> None:
        counts = train.label.value_counts()
        if len(counts) < 2:
            raise InputError(
                f"The training slides are all of one class, {counts.index[0]!r}. Use another split."
            )
        classes = sorted(everyone.label.unique())
        balanced = len(train) / len(counts) / counts.reindex(classes, fill_value=1)
        self.state = {
            "classes": classes,
            "weights": balanced.tolist() if self.class_weights else [1.0] * len(classes),
        }

    @property
    def outputs(self) -> int:
        return len(self.state["classes"])

    def objectives(self, slides: pd.DataFrame) -> list[Objective]:
        from mil.aggregators.base import Objective
        from mil.aggregators.layers import full_precision

        def objective(label: int, weight: float) -> Objective:
            return Objective(lambda logits: full_precision(logits).log_softmax(0)[label] * -weight, label)

        by_class = {
            name: objective(i, self.state["weights"][i]) for i, name in enumerate(self.state["classes"])
        }
        return [by_class[label] for label in slides.label]

    def estimates(self, logits: Tensor) -> pd.DataFrame:
        return pd.DataFrame(
            logits.softmax(1).numpy(), columns=[f"p_{name}" for name in self.state["classes"]]
        )

    def predictions(self, slides: pd.DataFrame, estimates: pd.DataFrame) -> pd.DataFrame:
        predicted = estimates.idxmax(axis=1).str.removeprefix("p_").rename("predicted")
        return super().predictions(slides, pd.concat([predicted, estimates], axis=1))

    def scores(self, predictions: pd.DataFrame) -> Scores:
        columns = _probability_columns(predictions)
        patients = predictions.groupby(["patient_id", "label"], as_index=False)[columns].mean()
        return _scores(predictions) | {f"patient_{name}": value for name, value in _scores(patients).items()}

    def score(self, predictions: pd.DataFrame) -> float | None:
        return _auroc(*_tensors(predictions))

    def notes(self, predictions: pd.DataFrame) -> dict[str, Any]:
        return {"absent_classes": sorted(set(self.state["classes"]) - set(predictions.label))}


def _key(label: str) -> str:
    """A label as a key in Hydra's override grammar."""
    return "".join(f"\\{character}" if character in " ,:=()[]{}" else character for character in label)


def _probability_columns(predictions: pd.DataFrame) -> list[str]:
    return [column for column in predictions if column.startswith("p_")]


def _tensors(predictions: pd.DataFrame) -> tuple[Tensor, Tensor]:
    import torch

    columns = _probability_columns(predictions)
    labels = pd.Index(columns).get_indexer("p_" + predictions.label)
    return torch.tensor(predictions[columns].to_numpy(np.float64).copy()), torch.tensor(labels)


def _auroc(probabilities: Tensor, labels: Tensor) -> float | None:
    """One against the rest, over the classes present: torchmetrics would score an absent class 0."""
    from torchmetrics.functional.classification import binary_auroc

    present = labels.unique().tolist()
    if len(present) < 2:
        return None
    if probabilities.shape[1] == 2:
        present = [1]
    return float(
        np.mean(
            [binary_auroc(probabilities[:, c].clamp(0, 1), labels == c, validate_args=False) for c in present]
        )
    )


def _scores(predictions: pd.DataFrame) -> Scores:
    from torchmetrics.functional.classification import multiclass_f1_score, multiclass_recall

    probabilities, labels = _tensors(predictions)
    arguments = probabilities.argmax(1), labels, probabilities.shape[1]
    present = labels.unique()
    return {
        "auroc": _auroc(probabilities, labels),
        "balanced_accuracy": float(multiclass_recall(*arguments, average=None)[present].mean()),
        "macro_f1": float(multiclass_f1_score(*arguments, average=None)[present].mean()),
    }
