"""One look for all figures. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

import textwrap
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mil.files import atomic

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
_FAMILIES = {"attention": 0, "instance": 1, "graph": 2, "transformer": 3, "pooling": 7}
_METRICS = {"auroc": "AUROC", "c_index": "C-index", "r2": "R²"}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "slidebench",
    "text.parse_math": False,  # a label such as $x$ is text
    "axes.formatter.useoffset": False,
}


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def family_colour(family: str) -> str:
    return COLOURS[_FAMILIES.get(family, 5)]


def look(index: int) -> dict[str, Any]:
    """A line that differs from the others in more than colour."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": ("-", "--", ":")[index // len(COLOURS) % 3]}


def marker(index: int) -> str:
    return "osD^vPX"[index % 7]


def short(label: str, width: int = 36) -> str:
    return textwrap.fill(label, width, max_lines=3, placeholder="…")


def stars(p: float) -> str:
    return "*" * int(p < 0.05) + "*" * int(p < 0.01) + "*" * int(p < 0.001)


def panels(
    number: int, width: float, height: float, across: int = 4, extra: float = 0, **options: Any
) -> tuple[Figure, list[Axes]]:
    """`number` panels of this size in inches, and `extra` width for labels or a legend."""
    across = min(across, number)
    down = -(-number // across)
    figure = Figure((width * across + extra, height * down + 0.3), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **options).flat)
    for unused in axes[number:]:
        unused.remove()
    return figure, axes[:number]


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    entries = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels())}
    figure.legend(entries.values(), entries, loc="outside right center")


def log_scale(ax: Axes, axis: str) -> None:
    """With plain numbers, since mathematical text is off."""
    ax.set(**{f"{axis}scale": "log"})
    ticks = getattr(ax, f"{axis}axis")
    low, high = ticks.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
    ticks.set_major_locator(mpl.ticker.LogLocator(subs=steps))
    ticks.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 10 else f"{value:g}")
    ticks.set_minor_locator(mpl.ticker.NullLocator())


def heatmap(
    ax: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], bold: np.ndarray | None = None
) -> None:
    """Values from 0 to 1, written in their cells."""
    ax.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(rows) + 1) - 0.5,
        values,
        cmap="Blues",
        vmin=0,
        vmax=1,
    )
    ax.set_xticks(
        range(len(columns)),
        [short(column, 24) for column in columns],
        rotation=40,
        ha="right",
        rotation_mode="anchor",
    )
    ax.set_yticks(
        range(len(rows)),
        [textwrap.shorten(row, 44, placeholder="…") if " " in row else row[:44] for row in rows],
    )
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            weight = "bold" if bold is not None and bold[row, column] else "normal"
            colour = "white" if value > 0.6 else "black"
            ax.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                size=8,
                weight=weight,
                color=colour,
                in_layout=False,
            )


def render(draw: Callable[[], Figure], title: str, stem: Path) -> None:
    """Write `stem`.svg and `stem`.png."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # a glyph that the font lacks
        figure = draw()
        figure.suptitle(short(title, int(figure.get_figwidth() * 12)), size=10, weight="bold")
        for suffix, metadata in (("png", None), ("svg", {"Date": None})):
            with atomic(stem.with_name(f"{stem.name}.{suffix}"), durable=False) as temporary:
                figure.savefig(temporary, format=suffix, dpi=200, metadata=metadata)
            figure.set_layout_engine("none")  # laying out once is enough
