"""What every retrieval method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mil.features.bags import Bags
from mil.features.derived import Derivation
from retrieval.corpus import Corpus, Exclusion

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
