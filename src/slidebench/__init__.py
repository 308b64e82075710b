"""slidebench: the commands, sweep planning, statistics and report, and two functions for notebooks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retrieval.archive.index import Index
    from slidebench.prediction.ensemble import Ensemble


def load_run(path: str | Path) -> Ensemble:
    """One run's folder, or a folder above the runs of one setting."""
    from slidebench.prediction.ensemble import Ensemble

    return Ensemble.load(Path(path).expanduser())


def open_index(path: str | Path, method: str | None = None) -> Index:
    """An archive made by `slidebench index`, to search with one of its methods (by default, the first)."""
    from retrieval.archive.index import Index
    from slidebench.study.methods import embedder, method_of

    return Index(Path(path).expanduser(), method_of, embedder, method)
