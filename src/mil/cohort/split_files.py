"""Splits that the user supplies, in CLAM's, Patho-Bench's or the aggregation study's layout."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mil.cohort import values
from mil.cohort.splits import TUNE, Fold, Split
from mil.cohort.tables import Table, column_key, read_table
from mil.errors import InputError, listing
from mil.files import digest

_SIDES = ("train", "val", "test")
_SLIDE_COLUMNS = ("slide_id", "slide")


class FromFile(Split):
    """`path` is a folder of `splits_<k>.csv`, one such file, or a table with `fold_<k>` or `mccv<k>` columns.

    `test` slides are scored, or `val` slides where a fold has no `test`. With both, `val` serves `fold=tune`.
    """

    def __init__(self, path: str | Path | None) -> None:
        if path is None:
            raise InputError(
                "split=file needs split.path: a folder of splits_<k>.csv files, or a table of folds."
            )
        self.path = Path(path).expanduser()

    def __str__(self) -> str:
        return str(self.path)

    def identity(self) -> Any:
        return digest({fold: sorted(sides.items()) for fold, sides in self._folds.items()})

    @cached_property
    def _folds(self) -> dict[int, pd.Series]:
        """For each fold, the side of each slide id."""
        files = [self.path]
        if self.path.is_dir():
            files = [
                file
                for file in sorted(self.path.iterdir())
                if re.fullmatch(r"splits_\d+\.csv|k=all\.tsv", file.name)
            ]
        folds: dict[int, pd.Series] = {}
        for file in files:
            folds |= _fold_columns(file) or _side_columns(file)
        folds = {number: sides for number, sides in folds.items() if len(sides)}
        if not folds:
            raise InputError(
                f"{self.path} holds no splits. Expected splits_<k>.csv files with train and test columns, "
                "or a table with slide_id and fold_<k> or mccv<k> columns. Check split.path."
            )
        return folds

    def _roles(self, slides: pd.DataFrame, fold: Fold) -> np.ndarray:
        number = min(self._folds) if fold == TUNE else int(fold)
        if number not in self._folds:
            raise InputError(
                f"{self.path} has folds {listing(sorted(self._folds), 25)}, not {fold}. Change fold."
            )
        sides = self._folds[number]
        present = set(sides)
        if fold == TUNE and not present >= {"val", "test"}:
            raise InputError(
                f"fold=tune needs val slides apart from the test slides, and {self.path} has none."
            )
        scored = "test" if "test" in present and fold != TUNE else "val"
        found = slides.slide_id.map(sides)
        if found.isna().all():
            raise InputError(
                f"No slide of {self.path} (such as {sides.index[0]!r}) is in the cohort "
                f"(such as {slides.slide_id.iloc[0]!r}). Check split.path."
            )
        return np.select([found == "train", found == scored], ["train", "test"], "")


def _fold_columns(file: Path) -> dict[int, pd.Series]:
    """A row per slide and a column per fold. The sides are values here, so they must not mark the header."""
    table = read_table(file, _SLIDE_COLUMNS)
    slide = next((name for name in _SLIDE_COLUMNS if name in table), None)
    numbered = {title: re.fullmatch(r"(?:fold|mccv)_?(\d+)", column_key(title)) for title in table.header}
    return {
        int(match[1]): _sides(table, table[slide], table[title])
        for title, match in numbered.items()
        if slide and match
    }


def _side_columns(file: Path) -> dict[int, pd.Series]:
    """CLAM's layout: one fold, with a column per side."""
    table = read_table(file, _SIDES)
    if "train" not in table:
        return {}
    lists = pd.concat({side: table[side] for side in _SIDES if side in table})
    ids, sides = lists.to_numpy(), lists.index.get_level_values(0).to_numpy()
    if set(lists.str.casefold()) <= {"true", "false"}:  # CLAM's splits_<k>_bool.csv: a row per slide
        chosen = (lists.str.casefold() == "true").to_numpy()
        ids, sides = table.cells[0].loc[lists.index.get_level_values(1)].to_numpy()[chosen], sides[chosen]
    number = re.search(r"splits_(\d+)", table.path.stem)
    return {
        int(number[1]) if number else 0: _sides(table, pd.Series(ids, dtype=str), pd.Series(sides, dtype=str))
    }


def _sides(table: Table, ids: pd.Series, sides: pd.Series) -> pd.Series:
    sides = values.without_missing(sides).str.casefold().replace({"validation": "val", "valid": "val"})
    rows = pd.DataFrame({"slide": values.without_missing(ids), "side": sides}).dropna()
    rows = rows.assign(slide=rows.slide.map(values.slide_name)).drop_duplicates()
    if wrong := sorted(set(rows.side) - set(_SIDES)):
        raise InputError(f"{table.path}: expected train, val or test, found {listing(wrong)}. Correct them.")
    # Some tools list the held-out slides under both val and test.
    rows = rows[~((rows.side == "val") & rows.slide.isin(rows.slide[rows.side == "test"]))]
    if rows.slide.duplicated().any():
        twice = listing(rows.slide[rows.slide.duplicated()])
        raise InputError(
            f"{table.path} puts slides, and so their patients, on both sides: {twice}. List each once."
        )
    return rows.set_index("slide").side
