"""A page of findings, tables and figures, and the files beside it."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import joblib
import pandas as pd

from mil.csvfile import write_csv
from mil.files import slug, write_json, write_text
from mil.hardware import cores
from slidebench.runs import read_if_there

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONTENTS = ".contents.json"
_FIGURES_PER_WORKER = 8  # a worker takes as long to start as a few figures to draw


@dataclass(frozen=True)
class Finding:
    text: str
    caution: bool = False


@dataclass
class Section:
    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def text(self, text: str) -> None:
        self.blocks.append({"text": text})

    def command(self, text: str) -> None:
        self.blocks.append({"command": text})

    def table(self, frame: pd.DataFrame, caption: str, folded: bool = False) -> None:
        """Columns that are blank throughout are left out."""
        frame = frame.loc[:, ~frame.eq("").all()]
        if len(frame):
            rows = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
            self.blocks.append(
                {"header": [str(name) for name in frame], "rows": rows, "caption": caption, "folded": folded}
            )

    def cards(self, cards: list[tuple[bytes | None, str]]) -> None:
        """A row of captions, each under its JPEG picture if it has one."""
        self.blocks.append(
            {"cards": [(picture and _embedded(picture, "jpeg"), text) for picture, text in cards]}
        )


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _cell(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"text": "yes" if value else "no"}
    if pd.isna(value):
        return {"text": "n/a", "number": "-Infinity"}
    if not isinstance(value, int | float):
        return {"text": str(value)}
    whole = isinstance(value, int) or abs(value) >= 100
    return {
        "text": f"{value:,.0f}" if whole else f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3f}",
        "number": str(value),
    }


@dataclass
class Report:
    title: str = "slidebench report"
    findings: list[Finding] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    _tables: dict[str, list[pd.DataFrame]] = field(default_factory=dict)
    _private: set[str] = field(default_factory=set)
    _figures: dict[str, tuple[Callable[[], "Figure"], str, dict[str, Any]]] = field(default_factory=dict)

    def find(self, text: str, caution: bool = False) -> None:
        self.findings.append(Finding(text, caution))

    def section(self, title: str, position: int | None = None) -> Section:
        self.sections.insert(len(self.sections) if position is None else position, section := Section(title))
        return section

    def save(self, name: str, frame: pd.DataFrame, has_ids: bool = False) -> None:
        """Add rows to `name`.csv."""
        self._tables.setdefault(name, []).append(frame)
        if has_ids:
            self._private.add(name)

    def figure(
        self, section: Section, name: str, title: str, caption: str, draw: Callable[[], "Figure"]
    ) -> None:
        stem = "-".join(slug(part) for part in name.split("/"))
        while stem.casefold() in map(str.casefold, self._figures):
            stem += "_"
        section.blocks.append(block := {"caption": caption, "file": f"figures/{stem}"})
        self._figures[stem] = draw, title, block

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            name: pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
            for name, parts in self._tables.items()
        }

    def shareable(self) -> dict[str, pd.DataFrame]:
        """The tables that name no slide or patient."""
        return {name: table for name, table in self.tables().items() if name not in self._private}

    def images(self, folder: Path) -> dict[str, Path]:
        return {stem: folder / "figures" / f"{stem}.png" for stem in self._figures}

    def write(self, folder: Path, page: str = "index.html") -> Path:
        self._draw(folder / "figures")
        for name, table in self.tables().items():
            write_csv(folder / f"{name}.csv", table)
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("slidebench.report"), autoescape=True, trim_blocks=True
        )
        write_text(
            folder / page, templates.get_template("page.html").render(report=self, tables=list(self._tables))
        )
        # What the last page wrote and this one does not would be taken for current. Other files are the user's.
        written = [
            *(f"{name}.csv" for name in self._tables),
            *(f"figures/{stem}.{kind}" for stem in self._figures for kind in ("svg", "png")),
        ]
        contents = read_if_there(folder / _CONTENTS) or {}
        for stale in set(contents.get(page, [])) - set(written):
            if (folder / stale).resolve().is_relative_to(folder.resolve()):
                (folder / stale).unlink(missing_ok=True)
        write_json(folder / _CONTENTS, contents | {page: written})
        return folder / page

    def _draw(self, folder: Path) -> None:
        if not self._figures:
            return
        from slidebench.figures.style import render

        workers = max(min(cores(), len(self._figures) // _FIGURES_PER_WORKER), 1)
        joblib.Parallel(workers, batch_size=1)(
            joblib.delayed(render)(draw, title, folder / stem)
            for stem, (draw, title, _) in self._figures.items()
        )
        for stem, (_, _, block) in self._figures.items():
            block["source"] = _embedded((folder / f"{stem}.svg").read_bytes(), "svg+xml")
