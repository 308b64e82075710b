"""Reading a CSV, TSV or Excel table as people save it. Every cell comes back as text."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from mil.errors import InputError, listing

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
HEADER_WITHIN = 50
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))

Rows = Callable[[], Iterator[tuple[int, list[str]]]]


def tidy(text: str) -> str:
    """Text without stray spaces or invisible marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def column_key(name: str) -> str:
    """`Slide ID`, `slide-id` and `slide_id` are one column."""
    return re.sub(r"[\s_-]+", "_", tidy(name).casefold().lstrip("# "))


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    cells: pd.DataFrame  # columns by position, rows by their line in the file

    def __contains__(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.header)

    def __getitem__(self, name: str) -> pd.Series:
        """The column of exactly this name, or else the one spelled like it."""
        found = [i for i, title in enumerate(self.header) if title == name] or [
            i for i, title in enumerate(self.header) if column_key(title) == column_key(name)
        ]
        if any(not self.cells[i].equals(self.cells[found[0]]) for i in found[1:]):
            raise InputError(f"{self.path} has {len(found)} different columns called {name!r}. Keep one.")
        return self.cells[found[0]].map(tidy).astype(str)

    def lacks(self, name: str, remedy: str) -> InputError:
        titles = listing(filter(None, self.header), 30)
        return InputError(f"{self.path} has no column {name!r}. Its columns are: {titles}. {remedy}")


def read_table(path: Path, expected: Sequence[str], sheet: str | int | None = None) -> Table:
    """Read the table under the row that names most of the `expected` columns.

    That row also decides the delimiter, or the sheet of a workbook.
    """
    if not path.is_file():
        raise InputError(f"The table {path} is not a file. Check the path; it is read from {Path.cwd()}.")
    _check_size(path, path.stat().st_size, MAX_BYTES)
    workbook = zipfile.is_zipfile(path)
    readings = _sheets(path, sheet) if workbook else _delimited(path)
    keys = {column_key(name) for name in expected}
    headers = {name: _find_header(rows, keys) for name, rows in readings.items()}
    best = max(headers, key=lambda name: headers[name])
    rivals = [name for name in headers if headers[name][0] == headers[best][0] > 0]
    if workbook and len(rivals) > 1:
        raise InputError(
            f"{path} has several sheets that fit: {listing(rivals)}. Choose with dataset.sheet=NAME."
        )
    try:
        return _collect(path, islice(readings[best](), -headers[best][2], None))
    except csv.Error as error:
        raise InputError(
            f"{path} is not valid CSV ({error}). Look for an unclosed quotation mark."
        ) from error


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path} holds {size / 2**20:,.0f} MiB, and the limit is {limit // 2**20:,} MiB. "
            "Keep only the rows and columns that the study needs."
        )


def _find_header(rows: Rows, keys: set[str]) -> tuple[int, int, int]:
    """Expected columns found, filled cells and minus the row's position: the largest wins."""
    best = (0, 0, 0)
    try:
        for position, (_, cells) in enumerate(islice(rows(), HEADER_WITHIN)):
            found = len(keys & set(map(column_key, cells)))
            # Of equally good rows, a comment (as in cBioPortal's files) gives way to the real header.
            filled = 0 if cells and cells[0].startswith("#") else sum(map(bool, cells))
            best = max(best, (found, filled, -position))
    except csv.Error:
        pass  # the wrong delimiter; with the right one the error is reported when the rows are read
    return best


def _collect(path: Path, rows: Iterator[tuple[int, list[str]]]) -> Table:
    _, titles = next(rows, (0, []))
    header = [tidy(title) for title in titles]
    kept: dict[int, list[str]] = {}
    for line, cells in rows:
        filled = [cell for cell in cells if cell.strip()]
        if not filled or cells == titles or (len(filled) == 1 < len(header) and cells[0].startswith("#")):
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: found {len(cells)} cells under a header of {len(header)}. "
                "Put quotation marks around values that contain the delimiter."
            )
        kept[line] = (cells + [""] * len(header))[: len(header)]
        if len(kept) > MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} rows, which is the limit. Split it into cohorts.")
    if not kept:
        raise InputError(f"{path} has no rows under its header. Expected a row for each slide or patient.")
    return Table(path, header, pd.DataFrame(list(kept.values()), index=list(kept), dtype=object))


def _delimited(path: Path) -> dict[str, Rows]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (byte {error.start} is not valid). "
            'Save it again as "CSV UTF-8" or as an .xlsx workbook.'
        ) from error

    def reading(delimiter: str) -> Rows:
        def rows() -> Iterator[tuple[int, list[str]]]:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
            return ((reader.line_num, cells) for cells in reader)

        return rows

    return {delimiter: reading(delimiter) for delimiter in ",\t;|"}


def _sheets(path: Path, chosen: str | int | None) -> dict[str, Rows]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()), MAX_BYTES)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = {sheet.title: sheet for sheet in openpyxl.load_workbook(file, data_only=True).worksheets}
    except (KeyError, ValueError, SyntaxError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f'{path} is not a readable .xlsx workbook. Save it again as one, or as "CSV UTF-8".'
        ) from error
    if chosen is not None:
        wanted = {
            title: sheet for title, sheet in sheets.items() if column_key(title) == column_key(str(chosen))
        }
        if not wanted:
            raise InputError(
                f"{path} has no sheet {chosen!r}. Set dataset.sheet to one of: {listing(sheets)}."
            )
        sheets = wanted

    def reading(sheet: Any) -> Rows:
        # A merged cell, such as one patient beside several slides, holds for every row that it spans.
        merged = {
            (row, area.min_col): sheet.cell(area.min_row, area.min_col)
            for area in sheet.merged_cells.ranges
            for row in range(area.min_row, area.max_row + 1)
        }
        return lambda: (
            (line, [_cell_text(merged.get((line, column), cell)) for column, cell in enumerate(row, 1)])
            for line, row in enumerate(sheet.iter_rows(), 1)
        )

    return {title: reading(sheet) for title, sheet in sheets.items()}


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # the id 007, stored as 7 and shown as 000
    return "" if value is None else str(value)
