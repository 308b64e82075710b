"""A cohort: one row per slide, with its patient and what is known about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mil.errors import count, listing
from mil.files import digest

UNKNOWN = "(unknown)"


@dataclass(frozen=True)
class Cohort:
    """`slides` is sorted by `slide_id` and has `patient_id` and `group`.

    It may have `label`, `organ`, `site`, `time` and `event`. A group is what a split never divides
    and a search never returns to itself: a patient, or several patients who share a feature file.
    """

    name: str
    slides: pd.DataFrame
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    dropped: tuple[tuple[str, str], ...] = ()  # slide id and reason

    def __len__(self) -> int:
        return len(self.slides)

    @property
    def from_tcga(self) -> bool:
        return bool(self.slides.slide_id.str.upper().str.startswith("TCGA-").any())

    def noted(self, note: str) -> "Cohort":
        return replace(self, notes=(*self.notes, note))

    def with_slides(self, slides: pd.DataFrame) -> "Cohort":
        return replace(self, slides=slides.sort_values("slide_id", ignore_index=True))

    def without(self, dropped: pd.Series | np.ndarray, reason: str) -> "Cohort":
        """Drop the slides where `dropped` is true, and note why."""
        if not dropped.any():
            return self
        ids = self.slides.slide_id[dropped]
        note = f"Dropped {count(len(ids), 'slide')} {reason}: {listing(ids, 5)}."
        kept = self.with_slides(self.slides[~dropped]).noted(note)
        return replace(kept, dropped=(*self.dropped, *((slide, reason) for slide in ids)))

    def linked(self, contents: Sequence[str]) -> "Cohort":
        """Make one group of patients whose slides have identical `contents`, so that no copy leaks."""
        slides = self.slides.assign(content=list(contents))
        shared = slides[slides.groupby("content").group.transform("nunique") > 1]
        if shared.empty:
            return self
        sets = [" = ".join(ids) for _, ids in shared.groupby("content", sort=False).slide_id]
        groups = connected(slides.group, slides.content)
        return self.with_slides(self.slides.assign(group=groups)).noted(
            f"Identical feature files are filed under different patients: {listing(sets, 10, '; ')}. "
            "Those patients stay on one side of every split and never retrieve each other."
        )

    def digest(self, columns: Sequence[str]) -> str:
        return digest(self.slides[["slide_id", "patient_id", *columns]].to_dict("list"))


def connected(names: pd.Series, links: pd.Series) -> pd.Series:
    """For each row, the first name that it reaches through rows that share a name or a link."""
    codes, uniques = pd.factorize(names, sort=True)
    first = pd.Series(codes, index=names.index)
    while True:
        reached = first.groupby(links).transform("min").groupby(names).transform("min")
        if reached.equals(first):
            return pd.Series(uniques[first], index=names.index)
        first = reached
