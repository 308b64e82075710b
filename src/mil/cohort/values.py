"""What a column's text means: missing, one of several spellings, a number or an event."""

import re
import unicodedata

import numpy as np
import pandas as pd

from mil.cohort.tables import tidy
from mil.errors import InputError, listing

_MISSING = {
    *("", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "null", "\\n"),
    *("-", "--", "---", "–", "—"),
    *("?", ".", "missing", "unknown", "not available", "not applicable", "not reported", "not evaluated"),
    *("#value!", "#ref!", "#div/0!", "#null!", "#name?", "#num!"),
}
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_HAPPENED = {"1", "true", "yes", "y", "dead", "deceased", "died", "death", "event", "progressed", "recurred"}
_CENSORED = {"0", "false", "no", "n", "alive", "living", "censored", "diseasefree"}
SLIDE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".ndpi", ".mrxs", ".scn"),
    *(".vms", ".vmu", ".bif", ".svslide", ".czi", ".avs"),
)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")
_SUFFIX = re.compile(
    "(" + "|".join(map(re.escape, (*SLIDE_SUFFIXES, ".dcm", *IMAGE_SUFFIXES, *FEATURE_SUFFIXES))) + ")+$",
    re.I,
)


def slide_name(text: str) -> str:
    """A slide's id from its file name. Only known endings go, so `a.1.svs` and `a.2.svs` stay apart."""
    return _SUFFIX.sub("", tidy(text))


def key(value: object) -> str:
    """What two spellings of a value share. pandas writes the class 1 as 1.0 when its column has blanks."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", tidy(str(value))).casefold())


def without_missing(column: pd.Series) -> pd.Series:
    """The column with the usual spellings of "missing" as NaN. `None` is a value."""
    missing = _MISSING - {"-"} if (column == "+").any() else _MISSING
    return column.mask(column.str.casefold().str.strip("[]'").isin(missing))


def one_spelling(column: pd.Series) -> pd.Series:
    """Each value in its commonest spelling, so that letter case never makes two of one."""
    counts = column.value_counts()
    spellings: dict[str, str] = {}
    for text, _ in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(key(text), text)
    return column.map({text: spellings[key(text)] for text in counts.index}).astype(str)


def numbers(column: pd.Series, where: str) -> pd.Series:
    """Numbers with a decimal point or a decimal comma. `where` names the column in errors."""
    text = column.dropna().str.replace("−", "-").str.translate(_FULL_WIDTH)
    grouped = text.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}")
    commas = text.str.contains(",")
    if grouped.any() and not (commas & ~grouped).any():
        raise InputError(
            f"{where}: {text[grouped].iloc[0]!r} could have a decimal comma or a thousands separator. "
            "Save the numbers with a decimal point and no separators."
        )
    if commas.any() and text.str.contains(".", regex=False).any():
        raise InputError(
            f"{where} mixes commas ({text[commas].iloc[0]!r}) with decimal points. Use one style."
        )
    parsed = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    wrong = text[~np.isfinite(parsed)]
    if len(wrong):
        raise InputError(
            f"{where}: expected numbers, found {listing(map(repr, wrong.unique()), 5)}. Correct or blank"
            " them."
        )
    return parsed.reindex(column.index)


def events(column: pd.Series, where: str) -> pd.Series:
    """1 for yes and 0 for no, from digits, words or cBioPortal's `1:DECEASED`."""
    meanings = dict.fromkeys(_HAPPENED, 1.0) | dict.fromkeys(_CENSORED, 0.0)
    text = column.dropna()
    parsed = text.map(lambda value: meanings.get(key(value.split(":")[0].replace(",", ".")))).astype(float)
    if parsed.isna().any():
        raise InputError(
            f"{where}: expected 1 or 0 (or Dead or Alive, yes or no), "
            f"found {listing(map(repr, text[parsed.isna()].unique()), 5)}. Recode them."
        )
    return parsed.reindex(column.index)


def censorings(column: pd.Series, where: str) -> pd.Series:
    """Events from a column in which 1 means censored. Words such as `Dead` keep their meaning."""
    parsed = events(column, where)
    flag = column.str.casefold().str.fullmatch(r"[01]([.,]0+)?|true|false|yes|no|y|n")
    return parsed.mask(flag, 1 - parsed)
