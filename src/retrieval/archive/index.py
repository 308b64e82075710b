"""An archive in memory, ready for queries."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mil.cohort.cohort import UNKNOWN, connected
from mil.cohort.values import key, slide_name
from mil.errors import InputError, require_choice, require_number
from mil.features.formats import FeatureFile, read_features, require_alike
from mil.features.tiles import Tiles
from retrieval.archive.shelf import Embedder, Finder, Learnt, Query, Shelf
from retrieval.archive.storage import opened
from retrieval.corpus import Exclusion, exclusions
from retrieval.methods.base import Method
from retrieval.neighbours import nearest_to
from retrieval.scoring import vote

_MAX_K = 1000


@dataclass(frozen=True)
class Matches:
    table: pd.DataFrame  # rank, slide_id, patient_id, diagnosis, distance, organ and site
    diagnosis: str | None  # the vote; None if there was no candidate
    organ: str | None
    votes: int


class Index:
    """Searches with one of the archive's methods, by default its first."""

    def __init__(
        self, path: Path, build: Callable[[Any], Method], embedder: Embedder, method: str | None = None
    ) -> None:
        with opened(path) as archive:
            about, self.slides = archive.methods(), archive.slides()
            self.name = method or next(iter(about))
            require_choice("method", self.name, about)
            self.path, self.about = path, about[self.name]
            self._methods = {name: build(about[name]["node"]) for name in about}
            needed = list(about) if self._methods[self.name].combines else [self.name]
            self._codes = {name: archive.codes(name) for name in needed}
            self._learnt = {name: Learnt(archive.fits(name), embedder) for name in needed}
        if self.slides.empty:
            raise InputError(f"{path} holds no slides. Add some with `slidebench index`.")
        self._shelves: dict[tuple[str, str | None], tuple[Shelf, Finder]] = {}
        self._spellings: dict[str, dict[str, str]] = {}

    @cached_property
    def _groups(self) -> pd.Series:
        return connected(self.slides.patient_id, self.slides.digest)

    @cached_property
    def _exclusions(self) -> Mapping[str, Exclusion]:
        return {exclusion.name: exclusion for exclusion in exclusions(self.slides.assign(group=self._groups))}

    def _spelled(self, column: str, value: object) -> str:
        """The archive's own spelling of a value, if it has one."""
        if column not in self._spellings:
            self._spellings[column] = {key(text): text for text in self.slides[column].unique()}
        return self._spellings[column].get(key(value), str(value))

    def _shelf(self, name: str, organ: str | None) -> tuple[Shelf, Finder]:
        if (name, organ) not in self._shelves:
            slides, codes, method = self.slides, self._codes[name], self._methods[name]
            slides = slides.assign(group=self._groups) if method.supervised else slides
            if organ is not None:
                require_choice("organ", organ, sorted(slides.organ.unique()))
                slides = slides[slides.organ == organ]
                codes = [codes[row] for row in slides.index] if len(codes) else []
            shelf = Shelf(
                *(organ, slides, codes, self._learnt[name], lambda: self._exclusions, self._methods),
                peer=lambda other: self._shelf(other, organ)[1],
            )
            self._shelves[name, organ] = shelf, method.finder(shelf)
        return self._shelves[name, organ]

    def _tiles(self, query: Any, coords: Any) -> tuple[Tiles, str | None]:
        """The query's tiles, and its slide id if it is a file."""
        if isinstance(query, str | Path):
            query = FeatureFile(Path(query))
        if isinstance(query, FeatureFile):
            tiles, about = read_features(query)
            source, name, provenance = str(query), slide_name(query.path.name), about.provenance
        else:
            tiles, source, name, provenance = Tiles.of(query, coords), "The query", None, {}
        require_alike(source, tiles.features.shape[1], provenance, self.about)
        if self._methods[self.name].reads_embeddings and len(tiles) > 1:
            raise InputError(f"{source} has {len(tiles):,} tiles, but {self.name} compares slide embeddings.")
        return tiles, name

    def _whose(self, tiles: Tiles, name: str | None, exclude: str | None, patient: Any, site: Any) -> Query:
        """A query that the archive holds, by id or by content, has the patient and hospital recorded there."""
        slides = self.slides
        known = (slides.slide_id == name) | (slides.digest == tiles.features_digest())
        own = (
            known | (slides.patient_id == self._spelled("patient_id", patient))
            if patient is not None
            else known
        )
        if exclude == "patient" and patient is None and not own.any():
            raise InputError(
                f"The archive does not know whose slide {name or 'this'} is. Give patient=ID, or leave"
                " exclude out."
            )
        if exclude == "site" and site is None:
            site = next(iter(pd.concat([slides.site[known], slides.site[own]])), UNKNOWN)
            if site == UNKNOWN:
                raise InputError(
                    f"The archive does not know the hospital of {name or 'the query'}. Give site=NAME."
                )
        patients = slides.patient_id[self._groups.isin(self._groups[own])] if own.any() else ()
        return Query(tiles, frozenset(patients), None if site is None else self._spelled("site", site))

    def search(
        self,
        query: Any,
        k: int = 5,
        organ: str | None = None,
        exclude: str | None = None,
        patient: str | None = None,
        site: str | None = None,
        coords: Any = None,
    ) -> Matches:
        """The k nearest slides to a feature file, or to features (N, D) or (D,).

        `exclude="patient"` leaves out the query's own patient, and `exclude="site"` its hospital too.
        Giving `patient` or `site` leaves that one out.
        """
        require_number("k", k, 1, _MAX_K, whole=True)
        require_choice("exclude", exclude or "patient", ("patient", "site"))
        tiles, name = self._tiles(query, coords)
        limited = any(limit is not None for limit in (exclude, patient, site))
        asked = (
            self._whose(tiles, name, exclude, patient, site)
            if limited or self._methods[self.name].supervised
            else Query(tiles)
        )
        shelf, find = self._shelf(self.name, None if organ is None else self._spelled("organ", organ))
        rows, distances = nearest_to(
            find(asked), (shelf.own(asked) & limited) | shelf.same_hospital(asked), k
        )
        found = shelf.slides.iloc[rows]
        columns = {
            "rank": np.arange(len(rows)) + 1,
            "slide_id": found.slide_id,
            "patient_id": found.patient_id,
        }
        table = pd.DataFrame(
            columns
            | {
                "diagnosis": found.label,
                "distance": distances,
                "organ": found.organ,
                "site": found.site,
            }
        ).reset_index(drop=True)
        if table.empty:
            return Matches(table, None, None, 0)
        classes = list(zip(found.label, found.organ))
        winner = classes[
            vote(np.array([classes.index(own) for own in classes]), np.arange(len(rows))[None])[0]
        ]
        return Matches(table, winner[0], winner[1], classes.count(winner))
