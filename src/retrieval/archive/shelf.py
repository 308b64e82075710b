"""What a method is given to search an archive with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mil.features.tiles import Tiles
from retrieval.corpus import Exclusion

if TYPE_CHECKING:
    from retrieval.methods.base import Method

# From a checkpoint to the function that gives a slide's vector.
Embedder = Callable[[bytes], Callable[[Tiles], np.ndarray]]


@dataclass(frozen=True)
class Query:
    tiles: Tiles
    patients: frozenset[str] = (
        frozenset()
    )  # as the archive spells them: its own, and any that share its files
    site: str | None = None  # its hospital, if that is to be left out

    @property
    def exclude(self) -> str:
        return "patient" if self.site is None else "site"


Finder = Callable[[Query], np.ndarray]  # the distance to each slide of a shelf


@dataclass(frozen=True)
class Fit:
    """A model or some weights, and whom it learned from."""

    exclude: str
    organ: str | None
    patients: list[str]
    sites: list[str]
    content: bytes

    @staticmethod
    def on(slides: pd.DataFrame, exclude: str, content: bytes, organ: str | None = None) -> Fit:
        return Fit(
            exclude, organ, sorted(set(slides.patient_id)), sorted(set(slides.get("site", []))), content
        )

    def saw(self, slides: pd.DataFrame) -> np.ndarray:
        return np.asarray(slides.patient_id.isin(self.patients))


@dataclass(frozen=True)
class Learnt:
    fits: Sequence[Fit]
    embedder: Embedder

    def fair_to(self, query: Query, organ: str | None = None) -> int | None:
        """The first fit that saw neither the query's patient nor a hospital that is left out."""
        fair = [
            number
            for number, fit in enumerate(self.fits)
            if fit.organ == organ and query.patients.isdisjoint(fit.patients) and query.site not in fit.sites
        ]
        return min(fair, key=lambda number: self.fits[number].exclude != query.exclude, default=None)


@dataclass(frozen=True)
class Shelf:
    """One method's view of one organ, or of the whole archive."""

    organ: str | None
    slides: pd.DataFrame
    codes: Sequence[np.ndarray]
    learnt: Learnt
    exclusions: Callable[[], Mapping[str, Exclusion]]
    methods: Mapping[str, Method]  # all of the archive's
    peer: Callable[[str], Finder]

    def own(self, query: Query) -> np.ndarray:
        return among(self.slides.patient_id, query.patients)

    def same_hospital(self, query: Query) -> np.ndarray:
        return among(self.slides.site, {query.site} - {None})


def among(column: pd.Series, values: frozenset[str] | set[str | None]) -> np.ndarray:
    return np.asarray(column.isin(values)) if values else np.zeros(len(column), bool)
