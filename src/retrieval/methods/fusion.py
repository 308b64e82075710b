"""Several methods together: a weighted sum of their distances, or the best of them for each organ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mil.errors import InputError, listing
from retrieval.archive.shelf import Finder, Fit, Query, Shelf
from retrieval.corpus import Corpus, Exclusion, numbered
from retrieval.methods.base import Distances, Method, Pipeline, by_fold
from retrieval.neighbours import nearest
from retrieval.scoring import KS, macro_f1, vote


@dataclass(frozen=True)
class Fusion(Method):
    """Each member's distances are z-scored per query, then summed with weights that are fitted per organ.

    A query's weights come from searches among the other folds alone. Members must be zero-shot: a
    supervised one would bring the query's label into that fit through its own training.
    """

    members: Sequence[str] | None = None  # by default, every zero-shot method that is evaluated
    max_folds: int = 5

    supervised: ClassVar[bool] = True
    combines: ClassVar[bool] = True

    def parts(self, corpus: Corpus) -> list[Pipeline]:
        methods = {name: peer.method for name, peer in corpus.peers.items()}
        return [corpus.peers[name] for name in self._names(methods)]

    def _names(self, methods: Mapping[str, Method]) -> Sequence[str]:
        usable = [name for name, method in methods.items() if not method.supervised]
        names = usable if self.members is None else self.members
        if len(names) < 2 or not set(names) <= set(usable):
            raise InputError(
                "Combining methods needs two or more zero-shot ones that are also in `methods`. Found "
                f"{listing(names) or 'none'}; try 'methods=[mean,yottixel_100,fusion]'."
            )
        return names

    def candidates(self, members: int) -> np.ndarray:
        """The weights to choose among, with ties going to the first: equal, then leaning to one, then one alone."""
        equal, alone = np.full((1, members), 1 / members), np.eye(members)
        return np.vstack([equal, (equal + alone) / 2, alone]).astype(np.float32)

    def identity(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Any:
        return [
            repr(self),
            [part.method.identity(part.corpus, rows, exclusion) for part in self.parts(corpus)],
        ]

    def _fitted(
        self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion
    ) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """The members' distances, each slide's fold, and the weights for each fold's queries."""
        slides = corpus.slides.iloc[rows]
        groups, labels, hospitals = (
            numbered(slides.group),
            numbered(slides.label),
            exclusion.hospitals[:1, rows],
        )
        everyone = np.arange(len(rows))
        members = np.stack(
            [part.method.measure(part.corpus, rows, exclusion)(everyone) for part in self.parts(corpus)]
        )
        folds = exclusion.folds(slides, self.max_folds)
        candidates = self.candidates(len(members))

        def chosen(train: np.ndarray) -> np.ndarray:
            if len(train) < 2:
                return np.asarray(candidates[0])
            scaled = z_scored(members[:, train[:, None], train], groups[train, None] != groups[train])
            scores = []
            for weights in candidates:
                mixed = np.tensordot(weights, scaled, 1)
                found, _ = nearest(mixed.__getitem__, groups[train], hospitals[:, train], max(KS))
                scores.append(
                    np.mean([macro_f1(labels[train], vote(labels[train], found[0, :, :k])) for k in KS])
                )
            return np.asarray(candidates[np.argmax(scores)])

        return members, folds, {fold: chosen(np.flatnonzero(folds != fold)) for fold in np.unique(folds)}

    def measure(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Distances:
        members, folds, weights = self._fitted(corpus, rows, exclusion)
        groups = numbered(corpus.slides.group.iloc[rows])

        def measure(fold: int, queries: np.ndarray) -> np.ndarray:
            return np.tensordot(
                weights[fold], z_scored(members[:, queries], groups[queries, None] != groups), 1
            )

        return by_fold(folds, measure)

    def learn(self, corpus: Corpus, exclusions: Sequence[Exclusion]) -> list[Fit]:
        fits = []
        for organ, rows in corpus.organs.items():
            for exclusion in exclusions:
                _, folds, weights = self._fitted(corpus, rows, exclusion)
                for fold, own in weights.items():
                    fits.append(
                        Fit.on(corpus.slides.iloc[rows[folds != fold]], exclusion.name, own.tobytes(), organ)
                    )
        return fits

    def finder(self, shelf: Shelf) -> Finder:
        members = [shelf.peer(name) for name in self._names(shelf.methods)]

        def find(query: Query) -> np.ndarray:
            number = shelf.learnt.fair_to(query, shelf.organ)
            weights = self.candidates(len(members))[0]  # across organs, or in one that it was not fitted on
            if number is not None:
                weights = np.frombuffer(shelf.learnt.fits[number].content, np.float32)
            distances = np.stack([member(query) for member in members])
            return np.tensordot(weights, z_scored(distances[:, None], ~shelf.own(query)[None]), 1)[0]

        return find

    def bytes_per_slide(self, corpus: Corpus) -> float:
        return sum(part.method.bytes_per_slide(part.corpus) for part in self.parts(corpus))

    def notes(self, corpus: Corpus) -> list[str]:
        return [
            f"It draws on {listing((part.name for part in self.parts(corpus)), 20)}; their time is not in its"
            " cost."
        ]


@dataclass(frozen=True)
class PerOrgan(Fusion):
    """The single member that does best in the organ, chosen without the query's fold."""

    def candidates(self, members: int) -> np.ndarray:
        return np.eye(members, dtype=np.float32)


def z_scored(distances: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(members, queries, slides), standardised over each query's `others`: the slides of other patients."""
    share = (others / np.maximum(others.sum(1, keepdims=True), 1)).astype(np.float32)
    centred = distances - np.einsum("mqs,qs->mq", distances, share)[..., None]
    spread = np.sqrt(np.einsum("mqs,mqs,qs->mq", centred, centred, share))[..., None]
    return np.asarray(centred / np.where(spread > 0, spread, 1))
