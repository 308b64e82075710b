"""A cohort's features: each slide matched to its file, checked, and packed."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mil.cohort.cohort import Cohort
from mil.errors import InputError, bullets, count, listing
from mil.features.derived import ArrayCache, Derivation
from mil.features.folders import FeatureFolder
from mil.features.store import Entry, Store
from mil.features.tiles import Tiles
from mil.files import digest
from mil.hardware import cores


@dataclass(frozen=True)
class Bags:
    """Bags of one width from one encoder, in the order of a cohort's slides."""

    store: Store
    cache: ArrayCache
    entries: list[Entry]

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Tiles:
        return self.store.read(self.entries[index])

    @property
    def width(self) -> int:
        return self.entries[0].width

    @property
    def provenance(self) -> dict[str, Any]:
        return {name: value for entry in self.entries for name, value in entry.about.provenance.items()}

    def sizes(self) -> np.ndarray:
        return np.array([entry.tiles for entry in self.entries])

    def digest(self) -> str:
        return digest([entry.digest for entry in self.entries])

    def take(self, rows: Sequence[int] | np.ndarray) -> "Bags":
        return Bags(self.store, self.cache, [self.entries[row] for row in rows])

    def precompute(self, derivation: Derivation, advance: Callable[[], None] = lambda: None) -> None:
        """Fill the cache. Large bags are worth a thread each; small ones would only contend."""

        def fill(entry: Entry) -> None:
            if not self.cache.has(derivation.key, entry.digest):
                self.cache.derive(derivation, self.store.read(entry))
            advance()

        pool = ThreadPoolExecutor(cores() if self.sizes().mean() > 500 else 1)
        try:
            list(pool.map(fill, self.entries))
        finally:
            pool.shutdown(cancel_futures=True)

    def derived(self, derivation: Derivation, index: int) -> np.ndarray:
        found = self.cache.load(derivation.key, self.entries[index].digest)
        return self.cache.derive(derivation, self[index]) if found is None else found


def open_cache(root: Path) -> tuple[Store, ArrayCache]:
    return Store(root / "store"), ArrayCache(root / "derived")


def with_files(cohort: Cohort, folder: FeatureFolder, skip_missing: bool = False) -> Cohort:
    """The slides that have a file in `folder`, under the file's spelling of their id."""
    names = cohort.slides.slide_id.map(folder.name_of)
    missing = names.isna()
    if missing.all() or (missing.any() and not skip_missing):
        remedy = (
            f"Its files are named like {folder.names()[0]!r}; check dataset.features and dataset.slide."
            if missing.all()
            else "Extract them, or leave them out with dataset.skip_missing=true."
        )
        raise InputError(
            f"{folder.root} has no feature file for {missing.sum():,} of {count(len(cohort), 'slide')}. "
            f"{remedy}{bullets(cohort.slides.slide_id[missing])}"
        )
    twice = names.duplicated(keep=False) & ~missing
    if twice.any():
        raise InputError(
            f"Several rows match one feature file in {folder.root}: {listing(cohort.slides.slide_id[twice])}."
            " Keep one row per slide."
        )
    renamed = cohort.with_slides(
        cohort.slides.assign(slide_id=names.fillna(cohort.slides.slide_id), missing=missing)
    )
    kept = renamed.without(renamed.slides.missing, f"with no features in {folder.root.name}")
    return kept.with_slides(kept.slides.drop(columns="missing"))


def pack(
    names: Sequence[str],
    folder: FeatureFolder,
    store: Store,
    cache: ArrayCache,
    advance: Callable[[], None] = lambda: None,
) -> Bags:
    """The named slides' bags. They must be alike in width and in how they were made."""
    files = [folder.file(name) for name in names]
    entries = store.add(files, advance)
    facts: dict[str, list[Any]] = {"width": [entry.width for entry in entries]}
    for name in sorted({name for entry in entries for name in entry.about.provenance}):
        facts[name] = [entry.about.provenance.get(name) for entry in entries]
    for name, found in facts.items():
        counts = Counter(value for value in found if value is not None)
        if len(counts) > 1:
            usual, files_with_it = counts.most_common(1)[0]
            odd = (f"{file}: {value}" for file, value in zip(files, found) if value not in (usual, None))
            raise InputError(
                f"{folder.root} mixes features: the {name} is {usual} in {count(files_with_it, 'file')}, but"
                f" not in these. Extract every slide in the same way.{bullets(odd)}"
            )
    return Bags(store, cache, entries)
