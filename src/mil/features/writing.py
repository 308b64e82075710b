"""Writing feature files. Attributes sit where Trident puts them, and on the file itself."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mil.features.formats import FORMAT_VERSION
from mil.files import atomic


@contextmanager
def _writing(path: Path, facts: dict[str, Any]) -> Iterator[h5py.File]:
    """The file has no name while it is being filled, so a kill leaves nothing behind."""
    with tempfile.TemporaryFile(dir=path.parent) as nameless:
        with h5py.File(nameless, "w") as file:
            yield file
            file.attrs.update(facts | {"format_version": FORMAT_VERSION})
            file["features"].attrs.update(name=path.stem, encoder=facts["encoder"])
        nameless.seek(0)
        with atomic(path) as temporary, temporary.open("wb") as output:
            shutil.copyfileobj(nameless, output)


def write_tiles(
    path: Path,
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
    coords: np.ndarray,
    facts: dict[str, Any],
    layout: dict[str, Any],
) -> None:
    """`batches` are features and colours, in the order of `coords`. One is in memory at a time."""
    with _writing(path, facts) as file:
        file.create_dataset("coords", data=coords, dtype=np.int64).attrs.update(layout | {"name": path.stem})
        start = 0
        for batch in batches:
            for name, rows in zip(("features", "colors"), batch):
                whole = file.require_dataset(name, (len(coords), rows.shape[1]), rows.dtype)
                whole[start : start + len(rows)] = rows
            start += len(rows)


def write_embedding(path: Path, vector: np.ndarray, facts: dict[str, Any]) -> None:
    with _writing(path, facts) as file:
        file["features"] = vector


def recorded(path: Path) -> dict[str, Any]:
    """The facts that a file was written with. A file of another tool, or a damaged one, has none."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return dict(file.attrs)
    except OSError:
        return {}
