"""From the user's tables to a cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mil.cohort import values
from mil.cohort.cohort import UNKNOWN, Cohort
from mil.cohort.tables import Table, column_key, read_table
from mil.errors import InputError, bullets, listing

_COLUMNS = {"slide": "slide_id", "patient": "patient_id"}


@dataclass(frozen=True)
class Source:
    """Where a cohort's rows are, and what its columns are called."""

    table: Path
    slide_table: Path | None = None
    sheet: str | int | None = None
    slide: str = "slide_id"
    patient: str | None = "patient_id"
    slide_table_patient: str | None = None
    label: str = "diagnosis"
    organ: str | None = "organ"
    site: str | None = "site"
    time: str = "survival_months"
    event: str = "event"
    censored: str | None = None
    where: Mapping[str, Any] | None = None
    classes: Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        for key, example in (("where", "{organ:lung}"), ("classes", "{MSI-H:MSI}")):
            if not isinstance(getattr(self, key), Mapping | None):
                raise InputError(
                    f"Expected something like 'dataset.{key}={example}', found {getattr(self, key)!r}."
                )

    def default_name(self, targets: Sequence[str], stem: str | None = None) -> str:
        """The table's name, the filter's values and an unusual label, but never an id."""
        stem = stem or self.table.stem
        parts = [] if self.where and stem == "slides" else [stem]
        plain = {column_key(name or "") for name in (self.organ, self.site, self.label)}
        for column, wanted in (self.where or {}).items():
            # Names go to W&B, so only the values of columns known to hold no ids appear in them.
            parts += map(str, _as_list(wanted)) if column_key(column) in plain else [f"by_{column}"]
        if "label" in targets and self.label != Source.label:
            parts.append(self.label)
        return "-".join(parts)

    def load(self, targets: Sequence[str] = ("label",)) -> Cohort:
        """The slides that pass the filter and have every one of `targets`: `label`, `time` or `event`."""
        rows, notes = self._rows(targets)
        for column in rows.columns.intersection(["patient_id", "label", "organ", "site"]):
            rows[column] = values.one_spelling(rows[column])
        rows = self._one_row_per_slide(rows)
        if rows.patient_id.isna().any():
            raise InputError(
                f"{self.slide_table or self.table}: every slide needs a patient in column {self.patient!r},"
                " but these have none. Fill them in or remove"
                f" them.{bullets(rows.slide_id[rows.patient_id.isna()])}"
            )
        for column in rows.columns.intersection(["organ", "site"]):
            rows = rows.drop(columns=column) if rows[column].isna().all() else rows.fillna({column: UNKNOWN})
        rows = self._parsed(rows)
        cohort = Cohort(self.default_name(targets), rows, notes=notes)
        cohort = cohort.with_slides(rows.assign(group=rows.patient_id))
        for target in targets:
            cohort = cohort.without(cohort.slides[target].isna(), f"with no {self._title(target)}")
        if not len(cohort):
            titles = listing(repr(self._title(target)) for target in targets)
            raise InputError(
                f"{self.table} has no rows with a value in {titles}. Fill it in or name another column."
            )
        return cohort

    def _title(self, role: str) -> str:
        return str(self.censored if role == "event" and self.censored else getattr(self, role))

    def _rows(self, targets: Sequence[str]) -> tuple[pd.DataFrame, tuple[str, ...]]:
        """One row per table row (after the join), with a column per role and per filter."""
        roles = [
            role
            for role in ("slide", "patient", *targets, "organ", "site")
            if getattr(self, role) is not None
        ]
        wanted = {_COLUMNS.get(role, role): (self._title(role), f"dataset.{role}") for role in roles}
        wanted |= {f"where:{column}": (str(column), "dataset.where") for column in self.where or {}}
        titles = [title for title, _ in wanted.values()]
        table = read_table(self.table, titles, self.sheet)
        notes: tuple[str, ...] = ()
        if self.slide_table is None:
            rows = _columns(table, wanted)
        else:
            rows, notes = self._joined(table, read_table(self.slide_table, titles), wanted)
        for column, (title, setting) in wanted.items():
            optional = column in ("organ", "site") and title == getattr(Source, column)
            if column not in rows and not optional:
                own = " If each slide is its own patient, say so with dataset.patient=null." * (
                    column == "patient_id"
                )
                raise table.lacks(title, f"Name the right one with {setting}.{own}")
        nameless = rows.slide_id.isna()
        if nameless.all():
            raise InputError(
                f"{self.table} has no rows with a {self.slide}. Fill it in, or name another column with"
                " dataset.slide."
            )
        if nameless.any():
            notes += (f"Dropped {nameless.sum():,} of the table's rows with no {self.slide}.",)
        rows = rows[~nameless].reset_index(drop=True)
        rows["slide_id"] = rows.slide_id.map(values.slide_name).astype(str)
        return (rows.assign(patient_id=rows.slide_id) if self.patient is None else rows), notes

    def _joined(
        self, patients: Table, slides: Table, wanted: dict[str, tuple[str, str]]
    ) -> tuple[pd.DataFrame, tuple[str, ...]]:
        if self.patient is None:
            raise InputError("dataset.slide_table is joined by patient, so dataset.patient cannot be null.")
        link = self.slide_table_patient or self.patient
        for table, title, setting in (
            (patients, self.patient, "dataset.patient"),
            (slides, link, "dataset.slide_table_patient"),
            (slides, self.slide, "dataset.slide"),
        ):
            if title not in table:
                raise table.lacks(title, f"Name the right one with {setting}.")
        right = (
            _columns(patients, wanted).drop(columns="slide_id", errors="ignore").dropna(subset="patient_id")
        )
        left = _columns(slides, {column: item for column, item in wanted.items() if column not in right})
        left["patient_id"] = values.without_missing(slides[link])
        right = (
            right.assign(link=right.patient_id.map(values.key)).drop(columns="patient_id").drop_duplicates()
        )
        left["link"] = left.patient_id.map(values.key)
        if not left.link.isin(right.link).any():
            raise InputError(
                f"No patient of {slides.path} (such as {left.patient_id.iloc[0]!r}) is in {patients.path}"
                f" (such as {patients[self.patient].iloc[0]!r}). Check dataset.patient and"
                " dataset.slide_table_patient."
            )
        alone = right.link[~right.link.isin(left.link)].nunique()
        notes = (f"{alone:,} of the patients in {patients.path.name} have no slide.",) if alone else ()
        return left.merge(right, on="link", how="left").drop(columns="link"), notes

    def _one_row_per_slide(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Merge repeated rows, which must agree. The filter decides first which slides matter."""
        kept = self._passes(rows)
        rows = rows[rows.slide_id.isin(rows.slide_id[kept])]
        facts = [column for column in rows if not column.startswith("where:")]
        repeated = rows[rows.slide_id.duplicated(keep=False)].groupby("slide_id")
        for column in facts[1:]:
            clashes = repeated[column].nunique() > 1
            if clashes.any():
                found = (
                    f"{slide}: {listing(repeated[column].get_group(slide).dropna().unique())}"
                    for slide in clashes.index[clashes]
                )
                title = self._title({"patient_id": "patient"}.get(column, column))
                raise InputError(
                    f"{self.table}: a slide can have one {title}, but these have several. Keep the right"
                    f" row.{bullets(found)}"
                )
        return rows[facts].groupby("slide_id", as_index=False).first()

    def _passes(self, rows: pd.DataFrame) -> pd.Series:
        kept = pd.Series(True, index=rows.index)
        for column, wanted in (self.where or {}).items():
            cells = rows[f"where:{column}"]
            keys = cells.map(values.key, na_action="ignore")
            for value in _as_list(wanted):
                if not (keys == values.key(value)).any():
                    raise InputError(
                        f"{self.table} has no rows where {column} is {value!r}. It has: "
                        f"{listing(sorted(cells.dropna().unique()), 20)}. Change dataset.where."
                    )
            kept &= keys.isin([values.key(value) for value in _as_list(wanted)])
        if not kept.any():
            raise InputError(
                f"{self.table} has no rows that pass all of dataset.where={self.where}. Loosen it."
            )
        return kept

    def _parsed(self, rows: pd.DataFrame) -> pd.DataFrame:
        if "label" in rows and self.classes:
            rows["label"] = self._renamed(rows.label, self.classes)
        if "time" in rows:
            rows["time"] = values.numbers(rows.time, f"{self.table}, column {self.time!r}")
        if "event" in rows:
            parse = values.censorings if self.censored else values.events
            rows["event"] = parse(rows.event, f"{self.table}, column {self._title('event')!r}")
        return rows

    def _renamed(self, labels: pd.Series, classes: Mapping[Any, Any]) -> pd.Series:
        names = {values.key(old): None if new is None else str(new) for old, new in classes.items()}
        present = set(labels.dropna().map(values.key))
        if not self.where and (absent := [old for old in classes if values.key(old) not in present]):
            raise InputError(
                f"dataset.classes names {listing(absent)}, but the labels in {self.table} are "
                f"{listing(sorted(labels.dropna().unique()), 20)}. Correct the spelling."
            )
        renamed = labels.map(lambda label: names.get(values.key(label), label), na_action="ignore")
        return values.one_spelling(renamed)


def _as_list(wanted: Any) -> list[Any]:
    return list(wanted) if isinstance(wanted, list | tuple) else [wanted]


def _columns(table: Table, wanted: dict[str, tuple[str, str]]) -> pd.DataFrame:
    found = {
        column: values.without_missing(table[title])
        for column, (title, _) in wanted.items()
        if title in table
    }
    return pd.DataFrame(found, index=table.cells.index)
