"""Leave-one-patient-out search within each organ, for one method."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mil.files import digest
from retrieval.corpus import Exclusion, Unavailable, numbered
from retrieval.methods.base import Pipeline
from retrieval.neighbours import nearest
from retrieval.scoring import KS

_VERSION = 1  # of the cached neighbour lists; raise it when any method's result changes


@dataclass(frozen=True)
class Neighbours:
    """Both are (variants, slides, k). A row of −1 means no candidate."""

    rows: np.ndarray
    distances: np.ndarray


@dataclass
class Searched:
    pipeline: Pipeline
    neighbours: dict[str, Neighbours] = field(default_factory=dict)  # by exclusion
    seconds: float = 0.0  # to encode and search with `exclude=patient`, when that was first done
    notes: list[str] = field(default_factory=list)


def search(
    pipeline: Pipeline,
    exclusions: Sequence[Exclusion],
    advance: Callable[[float], None] = lambda slides: None,
) -> Searched:
    """Search with a method that has been prepared. Each organ's neighbours are cached by content."""
    method, corpus = pipeline.method, pipeline.corpus
    searched = Searched(pipeline, notes=method.notes(corpus))
    for exclusion in exclusions:
        # A supervised method's folds follow the first variant, so the others would leak.
        hospitals = exclusion.hospitals[:1] if method.supervised else exclusion.hospitals
        shape = (len(hospitals), len(corpus.slides), max(KS))
        found = Neighbours(np.empty(shape, int), np.empty(shape, np.float32))
        try:
            for rows in corpus.organs.values():
                local, found.distances[:, rows], seconds = _search_organ(
                    pipeline, rows, exclusion, hospitals[:, rows]
                )
                found.rows[:, rows] = np.where(local >= 0, rows[local], -1)
                if not exclusion.by_hospital:
                    searched.seconds += seconds
                    advance(len(rows))
        except Unavailable as reason:
            searched.notes.append(f"exclude={exclusion.name} is not available: {reason}.")
        else:
            searched.neighbours[exclusion.name] = found
    return searched


def _search_organ(
    pipeline: Pipeline, rows: np.ndarray, exclusion: Exclusion, hospitals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    method, corpus = pipeline.method, pipeline.corpus
    slides, cache = corpus.slides.iloc[rows], corpus.bags.cache
    facts = slides.filter(["group", "organ", "label", "site"] if method.supervised else ["group"]).to_dict(
        "list"
    )
    name = digest(
        _VERSION, method.identity(corpus, rows, exclusion), facts, exclusion.name, hospitals.tolist(), max(KS)
    )
    saved = cache.load("neighbours", name)
    if saved is None:
        started = time.perf_counter()
        found = np.stack(
            nearest(method.measure(corpus, rows, exclusion), numbered(slides.group), hospitals, max(KS))
        )
        saved = cache.save("neighbours", name, np.append(found, time.perf_counter() - started))
    local, distances = saved[:-1].reshape(2, len(hospitals), len(rows), -1)
    return local.astype(int), distances, float(saved[-1])
