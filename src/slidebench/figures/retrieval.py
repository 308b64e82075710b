"""Figures of a retrieval study. Tables with a column per method keep the methods' order."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slidebench.figures import style


def _name_rows(ax: Axes, names: pd.Index | pd.Series) -> None:
    ax.set_yticks(range(len(names)), [style.short(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def bars(organs: pd.DataFrame, baseline: str, p: pd.Series) -> Figure:
    """`organs` is organ × method, and `p` is by method."""
    organs = organs[organs.mean().sort_values(ascending=False).index]
    figure, (ax,) = style.panels(1, 2.6 + 0.42 * organs.shape[1], 4)
    positions = np.arange(organs.shape[1])
    colours = [style.COLOURS[1 if method == baseline else 4] for method in organs]
    ax.bar(
        positions,
        organs.mean(),
        0.7,
        yerr=organs.std().fillna(0),
        color=colours,
        capsize=3,
        error_kw={"linewidth": 0.9},
    )
    offsets = np.linspace(-0.22, 0.22, len(organs) + 2)[1:-1]
    ax.plot(
        (positions + offsets[:, None]).ravel(), organs.to_numpy().ravel(), "k.", markersize=3.5, alpha=0.7
    )
    top, home = max(1.0, (organs.mean() + organs.std().fillna(0)).max()), organs.columns.get_loc(baseline)
    for other in sorted(
        (organs.columns.get_loc(method) for method in p.index[p < 0.05]), key=lambda at: abs(at - home)
    ):
        top += 0.055
        ax.plot(
            [home, home, other, other], [top - 0.015, top, top, top - 0.015], color="black", linewidth=0.7
        )
        ax.text(
            (home + other) / 2,
            top - 0.018,
            style.stars(p[organs.columns[other]]),
            ha="center",
            va="bottom",
            size=8,
        )
    ax.set_xticks(
        positions, [style.short(name, 24) for name in organs], rotation=40, ha="right", rotation_mode="anchor"
    )
    ax.set(ylabel="Macro-F1", yticks=np.linspace(0, 1, 6), ylim=(0, top + 0.06))
    return figure


def radar(organs: pd.DataFrame) -> Figure:
    figure, (ax,) = style.panels(
        1, 5, 4.6, extra=1.6, subplot_kw={"projection": "polar", "theta_offset": np.pi / 2}
    )
    angles = np.linspace(0, 2 * np.pi, len(organs) + 1)
    for index, (method, scores) in enumerate(organs.items()):
        ax.plot(
            angles,
            [*scores, scores.iloc[0]],
            label=style.short(str(method), 20),
            linewidth=1.1,
            **style.look(index),
        )
    ax.set_xticks(angles[:-1], [style.short(organ, 14) for organ in organs.index])
    ax.tick_params(axis="x", pad=9)
    ax.tick_params(axis="y", labelsize=7, colors="0.4")
    ax.set_ylim(0, 1)
    ax.grid(color="0.88")
    style.legend(figure, [ax])
    return figure


def heatmap(scores: pd.DataFrame) -> Figure:
    """Any rows × method, with each row's best in bold."""
    margin = min(max(map(len, scores.index)), 44) * 0.07
    figure, (ax,) = style.panels(1, max(0.5 * scores.shape[1] + margin + 0.8, 3.6), 0.23 * len(scores) + 1.3)
    best = scores.round(2).eq(scores.round(2).max(axis=1), axis=0).to_numpy()
    style.heatmap(
        ax, scores.to_numpy(), list(scores.index), list(scores.columns), best & (scores > 0).to_numpy()
    )
    return figure


def wins(counts: pd.DataFrame) -> Figure:
    figure, axes = style.panels(2, 2.6, 0.26 * len(counts) + 1, extra=1, sharey=True)
    for ax, column in zip(axes, ("organs", "diagnoses")):
        ax.bar_label(ax.barh(range(len(counts)), counts[column], color=style.COLOURS[0]), padding=2)
        ax.set(xlabel=f"{column.capitalize()} won", xlim=(0, counts[column].max() * 1.15 + 0.5))
        ax.locator_params(axis="x", integer=True)
    _name_rows(axes[0], counts.method)
    return figure


def support(diagnoses: pd.DataFrame, support_threshold: float | None, f1_threshold: float | None) -> Figure:
    figure, (ax,) = style.panels(1, 5.6, 3.8)
    ax.plot(diagnoses.support, diagnoses.f1, "o", color=style.COLOURS[0], markersize=4.5, alpha=0.8)
    ax.set(xlabel="Patients with the diagnosis", ylabel="F1", ylim=(-0.04, 1.06))
    ax.margins(x=0.12)
    style.log_scale(ax, "x")
    placed: list[np.ndarray] = []
    for row in diagnoses.sort_values("support", ascending=False).itertuples():
        at = ax.transData.transform((row.support, row.f1)) / figure.dpi  # in inches
        if all(
            (abs(at - other) > (0.55, 0.12)).any() for other in placed
        ):  # a label is dropped, not overprinted
            placed.append(at)
            ax.annotate(row.diagnosis[:14], (row.support, row.f1), (4, 2), textcoords="offset points", size=7)
    for line, at_value, name in (
        (ax.axvline, support_threshold, "Support"),
        (ax.axhline, f1_threshold, "F1"),
    ):
        if at_value is not None:
            line(
                at_value,
                color=style.COLOURS[5],
                linestyle="--" if name == "F1" else ":",
                linewidth=1,
                label=f"{name} threshold {at_value:.3g}",
            )
    if ax.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def mistaken(confusions: pd.DataFrame) -> Figure:
    """A stacked bar for each of a few diagnoses. Segments are named in place, since organs share no classes."""
    groups = confusions.groupby(["organ", "diagnosis"], sort=False)
    figure, (ax,) = style.panels(1, 7, 0.32 * len(groups) + 1)
    names = []
    for position, ((organ, diagnosis), group) in enumerate(groups):
        names.append(f"{organ} {diagnosis} ({group.patients.sum()})")
        group = group.assign(right=group.predicted == diagnosis).sort_values(
            ["right", "patients"], ascending=False
        )
        left = 0.0
        for row, share in zip(group.itertuples(), group.patients / group.patients.sum()):
            ax.barh(
                position,
                share,
                left=left,
                color=style.COLOURS[4 if row.right else 1],
                edgecolor="white",
                linewidth=1.2,
            )
            text = "correct" if row.right else row.predicted
            room = int(share * 70)
            ax.text(
                left + share / 2,
                position,
                text if len(text) <= room else text[: max(room - 1, 0)] + "…" * (room > 2),
                ha="center",
                va="center",
                size=7,
            )
            left += share
    _name_rows(ax, pd.Index(names))
    ax.set(xlabel="Share of patients, by predicted diagnosis", xlim=(0, 1))
    return figure


def hospital(check: pd.DataFrame, chance: float) -> Figure:
    figure, (scores, shares) = style.panels(
        2, 3.4, 0.3 * len(check) + 1.7, extra=1, sharey=True, width_ratios=[3, 2]
    )
    rows = np.arange(len(check))
    scores.hlines(rows, check.site, check.patient, color="0.8", zorder=0)
    for index, (column, label) in enumerate(
        (("patient", "Any hospital"), ("control", "Control"), ("site", "Other hospitals"))
    ):
        scores.plot(
            check[column],
            rows,
            style.marker(index),
            color=style.COLOURS[(0, 7, 5)[index]],
            label=label,
            markersize=5.5,
        )
    scores.axvline(chance, color="black", linestyle=":", linewidth=1, label="Chance")
    scores.set_xlabel("Macro-F1")
    shares.barh(rows, check.same_hospital, 0.6, color=style.COLOURS[4])
    shares.axvline(check.chance.iloc[0], color="black", linestyle=":", linewidth=1)
    shares.set(xlabel="Nearest slide is from own hospital", xlim=(0, 1))
    _name_rows(scores, check.method)
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def cost(methods: pd.DataFrame) -> Figure:
    figure, axes = style.panels(2, 2.8, 0.26 * len(methods) + 1, extra=1, sharey=True)
    for ax, column, label in zip(
        axes, ("ms_per_slide", "bytes_per_slide"), ("Milliseconds per slide", "Bytes per slide")
    ):
        drawn = ax.barh(range(len(methods)), methods[column], color=style.COLOURS[0])
        ax.bar_label(
            drawn, fmt=lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.2g}", padding=2, size=8
        )
        ax.set(xlabel=label, xlim=(0, methods[column].max() * 1.3 or 1))
        ax.locator_params(axis="x", nbins=4)
    _name_rows(axes[0], methods.method)
    return figure
