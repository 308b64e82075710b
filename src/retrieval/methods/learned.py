"""The slide vectors of a supervised aggregator."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mil.errors import InputError
from mil.features.bags import Bags
from retrieval.archive.shelf import Finder, Fit, Learnt, Query, Shelf
from retrieval.corpus import Corpus, Exclusion, Unavailable
from retrieval.euclidean import Euclidean
from retrieval.methods.base import Distances, Method, by_fold


@dataclass(frozen=True)
class HeldOutModel:
    """A model trained without some of the corpus's slides."""

    digest: str
    held_out: np.ndarray  # true for those slides
    embed: Callable[[Bags], np.ndarray]
    seconds: float  # that training took
    checkpoint: Path


@dataclass(frozen=True)
class Learned(Method):
    """A query and its gallery are embedded by the one model that never saw the query's patient or hospital.

    `gallery="held_out"` searches only the slides that this model did not train on either.
    """

    aggregator: str = "abmil"
    folds: int = 3
    gallery: str = "all"
    overrides: Sequence[str] = ()  # more settings for training

    supervised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.gallery not in ("all", "held_out"):
            raise InputError(f"A supervised method's gallery must be all or held_out, not {self.gallery!r}.")

    def prepare(self, corpus: Corpus, exclusions: Sequence[Exclusion]) -> None:
        if corpus.train is None:
            raise ValueError("a learned method needs a corpus with a `train` function")
        corpus.memo.update(corpus.train(self, exclusions))

    def models(self, corpus: Corpus, exclusion: Exclusion) -> Sequence[HeldOutModel]:
        if exclusion.name not in corpus.memo:
            raise Unavailable("the other hospitals do not hold two diagnoses to learn from")
        return list(corpus.memo[exclusion.name])

    def identity(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Any:
        return [
            super().identity(corpus, rows, exclusion),
            [model.digest for model in self.models(corpus, exclusion)],
        ]

    def measure(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Distances:
        models = self.models(corpus, exclusion)
        folds = np.array([model.held_out[rows] for model in models]).argmax(0)
        vectors = {fold: models[fold].embed(corpus.bags.take(rows)) for fold in np.unique(folds)}

        def measure(fold: int, queries: np.ndarray) -> np.ndarray:
            barred = (folds != fold) & (self.gallery == "held_out")
            return np.where(barred, np.inf, Euclidean(vectors[fold])(vectors[fold][queries]))

        return by_fold(folds, measure)

    def learn(self, corpus: Corpus, exclusions: Sequence[Exclusion]) -> list[Fit]:
        return [
            Fit.on(corpus.slides[~model.held_out], exclusion.name, model.checkpoint.read_bytes())
            for exclusion in exclusions
            for model in corpus.memo.get(exclusion.name, [])
        ]

    def stored(self, bags: Bags, learnt: Learnt) -> Sequence[np.ndarray]:
        """A slide's vector from every model, since vectors of different models are never compared."""
        models = [learnt.embedder(fit.content) for fit in learnt.fits]
        return [np.stack([embed(bags[index]) for embed in models]) for index in range(len(bags))]

    def finder(self, shelf: Shelf) -> Finder:
        @functools.cache
        def prepared(number: int) -> tuple[Callable[..., np.ndarray], Euclidean, np.ndarray]:
            fit = shelf.learnt.fits[number]
            barred = fit.saw(shelf.slides) & (self.gallery == "held_out")
            return (
                shelf.learnt.embedder(fit.content),
                Euclidean([code[number] for code in shelf.codes]),
                barred,
            )

        def find(query: Query) -> np.ndarray:
            number = shelf.learnt.fair_to(query)
            if number is None:
                raise InputError("Every model in the archive learned from this query's patient or hospital.")
            embed, gallery, barred = prepared(number)
            return np.where(barred, np.inf, gallery([embed(query.tiles)])[0])

        return find

    def bytes_per_slide(self, corpus: Corpus) -> float:
        return float(corpus.memo["patient"][0].embed(corpus.bags.take([0])).nbytes)

    def notes(self, corpus: Corpus) -> list[str]:
        seconds = sum(model.seconds for model in corpus.memo["patient"])
        return [
            f"Its {self.folds} {self.aggregator} models took {seconds:,.0f} s to train, which its cost leaves"
            " out."
        ]
