"""Run folders: where they are and what is in them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from mil.errors import InputError
from mil.files import read_json

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
METRICS = "metrics.json"
PROGRESS = "progress.json"
FAILURE = "failure.json"
LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path

    @cached_property
    def metrics(self) -> dict[str, Any]:
        try:
            metrics: dict[str, Any] = read_json(self.folder / METRICS)
        except ValueError as error:
            raise InputError(
                f"{self.folder / METRICS} is damaged. Delete that run's folder and train it again."
            ) from error
        if metrics.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{self.folder} was written by a newer slidebench. Upgrade to read it.")
        return metrics

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(yaml.safe_load((self.folder / "config.yaml").read_bytes()))

    def table(self, name: str) -> "pd.DataFrame":
        """`predictions`, `split` or `history`."""
        from mil.csvfile import read_csv

        return read_csv(self.folder / f"{name}.csv")


def folders(root: Path) -> Iterator[tuple[Path, bool]]:
    """Every run folder at or under `root`, and whether it is finished."""
    for parent, children, files in os.walk(root):
        children.sort()
        if METRICS in files or Path(parent).name.startswith("fold-"):
            yield Path(parent), METRICS in files


def finished(root: Path) -> list[Run]:
    """Finished runs. A copy of a run counts once."""
    runs = {run.metrics["digest"]: run for run in (Run(folder) for folder, done in folders(root) if done)}
    return list(runs.values())


def read_if_there(path: Path) -> dict[str, Any] | None:
    try:
        return dict(read_json(path))
    except (FileNotFoundError, ValueError):
        return None
