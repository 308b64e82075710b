"""Figures of one study's runs: scores, convergence and cost."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mil.files import read_json
from slidebench.figures import style
from slidebench.stats.aggregation import BASELINE


def boxes(folds: pd.DataFrame, tests: pd.DataFrame) -> Figure:
    rows = folds.sort_values(["family", "row"]).drop_duplicates("row").set_index("row").family
    encoders = folds.groupby("encoder")
    figure, axes = style.panels(len(encoders), 1.3 + 0.36 * len(rows), 3.8, 2, 1.5, sharey=True)
    significance = tests.set_index(["encoder", "row"]).p_holm.to_dict()
    for ax, (encoder, group) in zip(axes, encoders):
        for position, (row, family) in enumerate(rows.items()):
            scores = group.score[group.row == row].dropna().to_numpy()
            if len(scores):
                box = {"facecolor": style.family_colour(family), "alpha": 0.6}
                ax.boxplot(
                    scores,
                    positions=[position],
                    widths=0.6,
                    patch_artist=True,
                    showfliers=False,
                    boxprops=box,
                    medianprops={"color": "black"},
                    manage_ticks=False,
                )
                ax.plot(position + np.linspace(-0.15, 0.15, len(scores)), scores, "k.", markersize=2.5)
                mark = style.stars(significance.get((encoder, row), np.nan))
                ax.annotate(
                    mark, (position, scores.max()), (0, 1), textcoords="offset points", ha="center", size=11
                )
        baseline = group[group.aggregator == BASELINE]
        if len(baseline):
            ax.axhline(
                baseline.score[baseline.row == min(baseline.row, key=len)].mean(),
                color="black",
                linestyle=":",
                linewidth=1,
            )
        ax.set_xticks(
            range(len(rows)),
            [style.short(row, 24) for row in rows.index],
            rotation=40,
            ha="right",
            rotation_mode="anchor",
        )
        ax.set(
            title=style.short(encoder),
            xlim=(-0.6, len(rows) - 0.4),
            ylabel=style.metric_name(folds.metric.iloc[0]),
        )
        ax.margins(y=0.1)
    patches = [Patch(color=style.family_colour(family), alpha=0.6, label=family) for family in rows.unique()]
    figure.legend(handles=patches, loc="outside right center")
    return figure


def convergence(runs: pd.DataFrame) -> Figure:
    metric, rows = runs.metric.iloc[0], sorted(runs.row.unique())
    figure, axes = style.panels(runs.encoder.nunique(), 4.2, 3.2, 2, 2, sharey=True)
    for ax, (encoder, group) in zip(axes, runs.groupby("encoder")):
        for row, own in group.groupby("row"):
            curves = (
                pd.DataFrame([run.table("history")[metric].to_numpy(float) for run in own.run])
                .groupby(own.fold.to_numpy())
                .mean()
            )
            mean, error, look = curves.mean(), curves.sem(), style.look(rows.index(row))
            ax.plot(
                mean.index + 1,
                mean,
                label=style.short(row, 28),
                linewidth=1.2,
                marker="o" if len(mean) == 1 else "",
                **look,
            )
            ax.fill_between(
                mean.index + 1, mean - error, mean + error, color=look["color"], alpha=0.12, linewidth=0
            )
        ax.set(title=style.short(encoder), xlabel="Epoch", ylabel=f"Held-out {style.metric_name(metric)}")
        ax.locator_params(axis="x", integer=True)
    style.legend(figure, axes)
    return figure


def cost_and_score(summary: pd.DataFrame) -> Figure:
    rows = sorted(summary.row.unique())
    figure, axes = style.panels(summary.encoder.nunique(), 4.2, 3.2, 2, 2, sharey=True)
    for ax, (encoder, group) in zip(axes, summary.groupby("encoder")):
        for row in group.itertuples():
            index = rows.index(row.row)
            options = {
                "color": style.look(index)["color"],
                "marker": style.marker(index),
                "linestyle": "",
                "elinewidth": 0.7,
            }
            ax.errorbar(
                row.train_seconds,
                row.mean,
                np.nan_to_num(row.ci_high - row.mean),
                label=style.short(row.row, 28),
                **options,
            )
        ax.set(
            title=style.short(encoder),
            xlabel="Seconds per run",
            ylabel=style.metric_name(summary.metric.iloc[0]),
        )
        style.log_scale(ax, "x")
    style.legend(figure, axes)
    return figure


def cost_and_tiles(runs: pd.DataFrame) -> Figure:
    """For one encoder: the cohort's bag sizes, and what a step costs at some of them."""
    figure, (sizes, time, memory) = style.panels(3, 3, 3, extra=2)
    for index, (row, own) in enumerate(runs.groupby("row")):
        costs = [read_json(run.folder / "cost.json") for run in own.run.iloc[-5:]]
        steps = pd.DataFrame(step for cost in costs for step in cost["steps"]).groupby("tiles").median()
        for ax, column in ((time, "ms"), (memory, "mb")):
            ax.plot(
                steps[column],
                label=style.short(row, 28),
                marker=style.marker(index),
                markersize=3,
                linewidth=1,
                **style.look(index),
            )
    sizes.hist(
        costs[0]["tiles"], min(30, len(costs[0]["tiles"])), weights=costs[0]["slides"], color=style.COLOURS[0]
    )
    for ax, label in (
        (sizes, "Slides"),
        (time, "Forward and backward (ms)"),
        (memory, "Peak tensor memory (MB)"),
    ):
        ax.set(xlabel="Tiles per slide", ylabel=label)
        ax.set_ylim(bottom=0)
        ax.locator_params(axis="x", nbins=5)
    style.legend(figure, [time])
    return figure
