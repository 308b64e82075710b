"""What every retrieval method provides."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mil.features.bags import Bags
from mil.features.derived import Derivation
from retrieval.archive.shelf import Finder, Fit, Learnt, Query, Shelf
from retrieval.corpus import Corpus, Exclusion
from retrieval.neighbours import nearest_to

# From positions among an organ's slides to their distances (queries, slides). Infinity bars a candidate.
Distances = Callable[[np.ndarray], np.ndarray]
# The same from queries' codes.
Gallery = Callable[[Sequence[np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Method(ABC):
    """Subclasses are frozen dataclasses, whose fields are part of the cache key."""

    supervised: ClassVar[bool] = False
    reads_embeddings: ClassVar[bool] = False  # a vector per slide, from a folder of the method's name
    combines: ClassVar[bool] = False  # works on other methods' distances, not on features

    def prepare(self, corpus: Corpus, exclusions: Sequence[Exclusion]) -> None:  # noqa: B027
        """Work that all organs share."""

    @abstractmethod
    def measure(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Distances:
        """Distances among the slides of one organ. No query's own patient may have shaped its row."""

    def identity(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Any:
        """JSON values that change whenever `measure` would."""
        return [repr(self), corpus.bags.take(rows).digest()]

    @abstractmethod
    def bytes_per_slide(self, corpus: Corpus) -> float: ...

    def seconds(self, corpus: Corpus) -> float:
        """A rough time on two cores, for methods that can take long."""
        return 0.0

    def notes(self, corpus: Corpus) -> list[str]:
        return []

    def pieces(self, corpus: Corpus) -> list[Any]:
        """JSON values that stand for the parts of `measure` that are not cached yet, and that a cluster can share."""
        return []

    def compute(self, bags: Bags, piece: Any) -> object:
        """Cache one of `pieces`."""
        raise NotImplementedError

    def learn(self, corpus: Corpus, exclusions: Sequence[Exclusion]) -> list[Fit]:
        """What an archive keeps of a prepared method, beside each slide's code."""
        return []

    def stored(self, bags: Bags, learnt: Learnt) -> Sequence[np.ndarray]:
        """Each slide's code, for an archive."""
        return []

    @abstractmethod
    def finder(self, shelf: Shelf) -> Finder:
        """Make an archive's slides ready for queries, with the distances that `measure` gives."""


@dataclass(frozen=True)
class Pipeline:
    """A method, under its name, on its features."""

    name: str
    method: Method
    corpus: Corpus
    encoder: str = ""


@dataclass(frozen=True)
class Coded(Method):
    """Compares codes that are derived from each slide alone."""

    @property
    @abstractmethod
    def derivation(self) -> Derivation: ...

    @abstractmethod
    def gallery(self, codes: Sequence[np.ndarray], slides: pd.DataFrame, train: np.ndarray) -> Gallery:
        """Make `slides` ready to be searched. A supervised method learns from those where `train` is true."""

    def codes(self, bags: Bags) -> list[np.ndarray]:
        bags.precompute(self.derivation)
        return [bags.derived(self.derivation, index) for index in range(len(bags))]

    def prepare(self, corpus: Corpus, exclusions: Sequence[Exclusion]) -> None:
        """Compile what the method needs on one small slide, so that its cost leaves that out."""
        if not self.supervised:
            code = self.derivation(corpus.bags[int(corpus.bags.sizes().argmin())])
            nearest_to(
                self.gallery([code], corpus.slides[:1], np.ones(1, bool))([code, code])[0],
                np.zeros(1, bool),
                1,
            )

    def folds(self, slides: pd.DataFrame, exclusion: Exclusion) -> np.ndarray:
        """Queries are measured by a gallery that did not learn from their fold."""
        return np.zeros(len(slides), int)

    def measure(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Distances:
        if rows[0] not in corpus.memo:
            corpus.memo[rows[0]] = self.codes(corpus.bags.take(rows))
        codes, slides = corpus.memo[rows[0]], corpus.slides.iloc[rows]
        folds = self.folds(slides, exclusion)
        galleries = {fold: self.gallery(codes, slides, folds != fold) for fold in np.unique(folds)}
        return by_fold(folds, lambda fold, queries: galleries[fold]([codes[query] for query in queries]))

    def stored(self, bags: Bags, learnt: Learnt) -> Sequence[np.ndarray]:
        return self.codes(bags)

    def finder(self, shelf: Shelf) -> Finder:
        @functools.lru_cache(maxsize=12)
        def gallery(train: bytes) -> Gallery:
            return self.gallery(shelf.codes, shelf.slides, np.frombuffer(train, bool))

        def find(query: Query) -> np.ndarray:
            train = np.ones(len(shelf.slides), bool)
            if self.supervised:
                own = shelf.own(query)
                train = ~own & ~shelf.same_hospital(query)
                if own.any() and query.exclude in shelf.exclusions():
                    folds = self.folds(shelf.slides, shelf.exclusions()[query.exclude])
                    train &= folds != folds[own][0]
            return np.asarray(gallery(train.tobytes())([self.derivation(query.tiles)])[0])

        return find

    def bytes_per_slide(self, corpus: Corpus) -> float:
        sample = corpus.bags.take(np.unique(np.linspace(0, len(corpus.bags) - 1, 500).astype(int)))
        return float(np.mean([code.nbytes for code in self.codes(sample)]))


def by_fold(folds: np.ndarray, measure: Callable[[int, np.ndarray], np.ndarray]) -> Distances:
    """Distances in which each query's row comes from `measure(its fold, queries)`."""

    def distances(queries: np.ndarray) -> np.ndarray:
        out = np.empty((len(queries), len(folds)), np.float32)
        for fold in np.unique(folds[queries]):
            chosen = folds[queries] == fold
            out[chosen] = measure(fold, queries[chosen])
        return out

    return distances
