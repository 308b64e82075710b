"""Figures of held-out predictions, for each kind of task. All folds and seeds of one encoder are shown."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mil.tasks.base import Task
from mil.tasks.classification import Classification
from mil.tasks.regression import Regression
from mil.tasks.survival import Survival
from slidebench.figures import style

Drawing = tuple[str, str, Callable[[pd.DataFrame], Figure]]  # name, caption, and what draws it from runs


@functools.singledispatch
def drawings(task: Task) -> list[Drawing]:
    return []


@drawings.register
def _(task: Classification) -> list[Drawing]:
    return [
        ("roc", "ROC curves, averaged over folds and over each class against the rest.", roc),
        (
            "confusion",
            "The share of each true class (rows) given each prediction, pooled over folds.",
            confusion,
        ),
    ]


@drawings.register
def _(task: Survival) -> list[Drawing]:
    caption = "Kaplan–Meier curves of held-out patients, by their mean rank of predicted risk within a fold."
    return [("survival", caption, kaplan_meier)]


@drawings.register
def _(task: Regression) -> list[Drawing]:
    return [("scatter", "Each held-out slide's mean prediction against its true value.", scatter)]


def _predictions(runs: pd.DataFrame) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    """For each row, the predictions of one seed of each fold."""
    for row, own in runs.sort_values("seed").groupby("row"):
        yield style.short(row, 28), [run.table("predictions") for run in own.drop_duplicates("fold").run]


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates. scikit-learn's checks would take most of the time for thousands of runs."""
    levels, level = np.unique(-scores, return_inverse=True)
    false, true = (
        np.bincount(level + 1, hits, len(levels) + 1).cumsum() / hits.sum() for hits in (~positive, positive)
    )
    return false, true


def roc(runs: pd.DataFrame) -> Figure:
    figure, (ax,) = style.panels(1, 3.8, 3.6, extra=2)
    grid = np.linspace(0, 1, 101)
    for index, (row, tables) in enumerate(_predictions(runs)):
        curves = [
            np.interp(grid, *roc_curve(labels == label, table[f"p_{label}"].to_numpy()))
            for table in tables
            if len(present := set(labels := table.label.to_numpy())) > 1
            for label in present
        ]
        if curves:
            ax.plot([0, *grid], [0, *np.mean(curves, 0)], label=row, linewidth=1.2, **style.look(index))
    ax.plot([0, 1], [0, 1], color="0.8", linewidth=0.8, zorder=0)
    ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    style.legend(figure, [ax])
    return figure


def confusion(runs: pd.DataFrame) -> Figure:
    pooled = {row: pd.concat(tables) for row, tables in _predictions(runs)}
    classes = [column[2:] for column in next(iter(pooled.values())) if column.startswith("p_")]
    side = 0.36 * len(classes)
    figure, axes = style.panels(len(pooled), side + 1, side + 1, max(int(10 // (side + 1)), 1), 1)
    for ax, (row, table) in zip(axes, pooled.items()):
        counts = (
            table.groupby(["label", "predicted"])
            .size()
            .unstack(fill_value=0)
            .reindex(index=classes, columns=classes, fill_value=0)
        )
        style.heatmap(ax, counts.div(counts.sum(axis=1), axis=0).to_numpy(), classes, classes)
        ax.set_title(row)
    return figure


def survival_curve(time: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.stats import CensoredData, ecdf

    curve = ecdf(CensoredData.right_censored(time, event == 0)).sf
    return np.append(0, curve.quantiles), np.append(1, curve.probabilities)


def kaplan_meier(runs: pd.DataFrame) -> Figure:
    figure, axes = style.panels(runs.row.nunique(), 2.8, 2.6, extra=1.2, sharey=True)
    for ax, (row, tables) in zip(axes, _predictions(runs)):
        folds = [table.groupby("patient_id")[["time", "event", "risk"]].mean() for table in tables]
        patients = (
            pd.concat(fold.assign(risk=fold.risk.rank(pct=True)) for fold in folds)
            .groupby("patient_id")
            .mean()
        )
        high = patients.risk > patients.risk.median()
        for index, (name, group) in enumerate(
            (("Lower risk", patients[~high]), ("Higher risk", patients[high]))
        ):
            if len(group):
                curve = survival_curve(group.time.to_numpy(), group.event.to_numpy())
                ax.step(
                    *curve,
                    where="post",
                    label=name,
                    color=style.COLOURS[5 * index],
                    linestyle=("-", "--")[index],
                )
        ax.set(title=row, xlabel="Time", ylabel="Share without event", ylim=(0, 1.02))
    style.legend(figure, axes)
    return figure


def scatter(runs: pd.DataFrame) -> Figure:
    figure, axes = style.panels(runs.row.nunique(), 2.7, 2.7, extra=0.5, sharex=True, sharey=True)
    for ax, (row, tables) in zip(axes, _predictions(runs)):
        slides = (
            pd.concat(tables)
            .set_index("slide_id")[["label", "predicted"]]
            .astype(float)
            .groupby("slide_id")
            .mean()
        )
        ax.plot(
            slides.label,
            slides.predicted,
            ".",
            color=style.COLOURS[0],
            markersize=3,
            alpha=0.6,
            rasterized=True,
        )
        ax.axline((slides.label.mean(),) * 2, slope=1, color="0.6", linewidth=0.8)
        ax.set(title=row, xlabel="True", ylabel="Predicted")
    return figure
