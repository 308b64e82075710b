"""The CSV files that we write. A spreadsheet that opens one sees users' text as text."""

import io
from pathlib import Path

import pandas as pd

from mil.files import atomic

# Spreadsheets run a cell that starts like this. Plain numbers and a lone sign are harmless.
_FORMULA = r"(?='*[=+\-@\t\r].)(?![+-]\d+(?:\.\d+)?$)"
_TEXT = ("slide_id", "patient_id", "label", "predicted", "query", "role")


def _replace(frame: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    text = frame.select_dtypes(include=["object", "string"]).columns
    return frame.replace(dict.fromkeys(text, pattern), replacement, regex=True) if len(text) else frame


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write UTF-8, with an apostrophe before any text that looks like a formula."""
    with atomic(path) as temporary:
        _replace(frame, f"^{_FORMULA}", "'").to_csv(temporary, index=False)


def read_csv(path: Path) -> pd.DataFrame:
    """Undo `write_csv`. Ids and labels stay text."""
    content = path.read_bytes()
    frame = pd.read_csv(
        io.BytesIO(content), dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=[""]
    )
    return _replace(frame, f"^'{_FORMULA}", "") if b"'" in content else frame
