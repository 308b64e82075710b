"""The archive's file: one SQLite database. Each change is a transaction, so a kill leaves it whole."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mil.errors import InputError, listing
from retrieval.archive.shelf import Fit

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"SLBX")
COLUMNS = ["slide_id", "patient_id", "label", "organ", "site", "digest", "synthetic"]
_TABLES = (
    "methods (name TEXT PRIMARY KEY, about TEXT)",
    "fits (method TEXT, about TEXT, content BLOB)",
    (
        "slides (slide_id TEXT PRIMARY KEY, patient_id TEXT, label TEXT, organ TEXT, site TEXT, digest TEXT,"
        " synthetic INT)"
    ),
    "thumbnails (slide_id TEXT PRIMARY KEY REFERENCES slides ON DELETE CASCADE, jpeg BLOB)",
    (
        "codes (slide_id TEXT REFERENCES slides ON DELETE CASCADE, method TEXT, code BLOB, PRIMARY KEY"
        " (slide_id, method))"
    ),
)


class Archive:
    """An open transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection

    def methods(self) -> dict[str, dict[str, Any]]:
        rows = self._sql.execute("SELECT name, about FROM methods ORDER BY rowid")
        return {name: json.loads(about) for name, about in rows}

    def fits(self, method: str) -> list[Fit]:
        rows = self._sql.execute("SELECT about, content FROM fits WHERE method = ? ORDER BY rowid", [method])
        return [Fit(**json.loads(about), content=content) for about, content in rows]

    def slides(self) -> pd.DataFrame:
        return pd.DataFrame(
            self._sql.execute("SELECT * FROM slides ORDER BY slide_id").fetchall(), columns=COLUMNS
        )

    def codes(self, method: str) -> Any:
        """In the order of `slides`, in one piece of memory: an array if they are alike in size, else a list."""
        about, query = self.methods()[method], "SELECT {} FROM codes WHERE method = ? ORDER BY slide_id"
        sizes = np.array([size for (size,) in self._sql.execute(query.format("length(code)"), [method])])
        if not len(sizes):
            return []
        memory, ends = np.empty(sizes.sum(), np.uint8), sizes.cumsum().tolist()
        view = memory.data
        for end, (code,) in zip(ends, self._sql.execute(query.format("code"), [method])):
            view[end - len(code) : end] = code
        if (sizes == sizes[0]).all():
            return memory.view(about["dtype"]).reshape(len(sizes), *about["shape"])
        return [part.view(about["dtype"]).reshape(about["shape"]) for part in np.split(memory, ends[:-1])]

    def thumbnail(self, slide_id: str) -> bytes | None:
        row = self._sql.execute("SELECT jpeg FROM thumbnails WHERE slide_id = ?", [slide_id]).fetchone()
        return row[0] if row else None

    def add_method(
        self, name: str, about: dict[str, Any], fits: Sequence[Fit], sample: np.ndarray | None
    ) -> None:
        layout = {} if sample is None else {"dtype": sample.dtype.str, "shape": [-1, *sample.shape[1:]]}
        self._sql.execute("INSERT INTO methods VALUES (?, ?)", [name, json.dumps(about | layout)])
        for fit in fits:
            facts = {key: value for key, value in vars(fit).items() if key != "content"}
            self._sql.execute("INSERT INTO fits VALUES (?, ?, ?)", [name, json.dumps(facts), fit.content])

    def add(
        self, slides: pd.DataFrame, codes: dict[str, Sequence[np.ndarray]], thumbnails: Iterable[bytes | None]
    ) -> None:
        """Slides that are there already are replaced."""
        ids = slides.slide_id.tolist()
        self._sql.executemany("DELETE FROM slides WHERE slide_id = ?", zip(ids))
        self._sql.executemany(
            "INSERT INTO slides VALUES (?, ?, ?, ?, ?, ?, ?)", slides[COLUMNS].to_numpy().tolist()
        )
        for method, own in codes.items():
            rows = ((slide, method, code.tobytes()) for slide, code in zip(ids, own))
            self._sql.executemany("INSERT INTO codes VALUES (?, ?, ?)", rows)
        pictures = (row for row in zip(ids, thumbnails) if row[1])
        self._sql.executemany("INSERT INTO thumbnails VALUES (?, ?)", pictures)

    def remove(self, slide_ids: Iterable[str]) -> None:
        query = "DELETE FROM slides WHERE slide_id = ?"
        if absent := [
            slide for slide in dict.fromkeys(slide_ids) if not self._sql.execute(query, [slide]).rowcount
        ]:
            raise InputError(
                f"The archive has no slide {listing(absent)}, so nothing was removed. "
                "Quote ids that are numbers, as in \"remove=['007']\"."
            )


@contextmanager
def opened(path: Path, writing: bool = False) -> Iterator[Archive]:
    """Changes are kept only if the block succeeds. Writing makes the file if there is none."""
    absent = InputError(f"There is no archive at {path}. Make one with `slidebench index`.")
    if not writing and not path.is_file():
        raise absent
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as sql:
            for pragma in ("foreign_keys = ON", "secure_delete = ON", "page_size = 16384"):
                sql.execute(f"PRAGMA {pragma}")
            sql.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            if not sql.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                if not writing:
                    raise absent
                for table in _TABLES:
                    sql.execute(f"CREATE TABLE {table}")
                sql.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            if sql.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another program's database")
            if sql.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer slidebench. Upgrade to read it.")
            yield Archive(sql)
            sql.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} cannot be used as an archive ({error}), and is unchanged. Check the path and the disk."
        ) from error
