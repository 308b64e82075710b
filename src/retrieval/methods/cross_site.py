"""Retrieval that holds up for a query from a hospital that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from mil.features.derived import Derivation
from mil.features.tiles import Tiles
from retrieval.corpus import Exclusion, numbered
from retrieval.euclidean import Euclidean
from retrieval.methods.base import Coded, Gallery

_SPREAD_WEIGHT = 0.7  # of the standard deviations against the means
_TILES_FOR_HALF_WEIGHT = 8  # a slide with few tiles has noisy moments, and teaches less
_HOSPITAL_PRIOR = 5  # slides' worth of belief that a hospital has no effect
_SIMILARITY = 0.01  # likeness orders the slides of a diagnosis, and seldom outweighs the diagnosis


@dataclass(frozen=True)
class Moments(Derivation):
    """The number of tiles, then each feature's mean, then its standard deviation."""

    def __call__(self, tiles: Tiles) -> np.ndarray:
        x = tiles.features.astype(np.float32)
        return np.concatenate([[len(x)], x.mean(0, dtype=np.float64), x.std(0)], dtype=np.float32)


@dataclass(frozen=True)
class CrossSite(Coded):
    """A shrunken linear discriminant on each slide's moments, in which hospitals' differences count as noise.

    The distance to a candidate is −log P(its diagnosis | query), plus a little of their Euclidean
    distance. So a rare diagnosis is not outvoted for having few slides, and no slide is a hub.
    """

    shrinkage: float = 1.0
    hospital_weight: float = 3.0
    prior_weight: float = 0.75  # 1 favours common diagnoses as Bayes would; 0 treats all alike
    max_folds: int = 10

    supervised: ClassVar[bool] = True

    @property
    def derivation(self) -> Derivation:
        return Moments()

    def folds(self, slides: pd.DataFrame, exclusion: Exclusion) -> np.ndarray:
        return exclusion.folds(slides, self.max_folds)

    def gallery(self, codes: Sequence[np.ndarray], slides: pd.DataFrame, train: np.ndarray) -> Gallery:
        moments, labels = np.asarray(codes), numbered(slides.label)
        if not train.any():
            plain = Euclidean(moments[:, 1:])
            return lambda queries: plain(np.asarray(queries)[:, 1:])
        tiles, centre, spread = moments[train, 0], moments[train, 1:].mean(0), moments[train, 1:].std(0)
        scale = np.repeat(np.array([1, _SPREAD_WEIGHT], np.float32), len(centre) // 2) / np.where(
            spread > 1e-6 * spread.max(), spread, np.inf
        )

        def standardised(rows: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
            return np.asarray((np.asarray(rows)[:, 1:] - centre) * scale)

        hospitals = numbered(slides.site)[train] if "site" in slides else None
        weights = tiles / (tiles + _TILES_FOR_HALF_WEIGHT)
        slopes, offsets = self._discriminant(
            standardised(moments[train]), labels[train], labels.max() + 1, weights, hospitals
        )

        def distances(queries: Sequence[np.ndarray]) -> np.ndarray:
            x = standardised(queries)
            scores = x @ slopes + offsets
            surprise = np.logaddexp.reduce(scores, axis=1, keepdims=True) - scores
            likeness = Euclidean(standardised(moments))(x) / np.sqrt(x.shape[1])
            return np.asarray(surprise[:, labels] + _SIMILARITY * likeness, np.float32)

        return distances

    def _discriminant(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        classes: int,
        weights: np.ndarray,
        hospitals: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        from scipy.linalg import solve

        members = np.eye(classes, dtype=np.float32)[labels].T
        means = (members * weights) @ x / np.maximum(members @ weights, 1e-9)[:, None]
        residuals = x - means[labels]
        # The covariance is noise.T @ noise: scatter within diagnoses, plus that of hospitals' mean residuals.
        noise = residuals * np.sqrt(weights / weights.sum())[:, None]
        ridge = self.shrinkage * float(np.square(noise).sum()) / x.shape[1] + 1e-4
        if hospitals is not None:
            at = np.eye(hospitals.max() + 1, dtype=np.float32)[hospitals].T
            sizes = at.sum(1, keepdims=True)
            shares = self.hospital_weight * np.sqrt(sizes) / np.sqrt(sizes).sum()
            noise = np.vstack([noise, at @ residuals / (sizes + _HOSPITAL_PRIOR) * np.sqrt(shares)])
        if len(noise) >= x.shape[1]:
            slopes = solve(noise.T @ noise + ridge * np.eye(x.shape[1]), means.T, assume_a="pos")
        else:  # the same through the smaller matrix (Woodbury)
            inner = solve(noise @ noise.T + ridge * np.eye(len(noise)), noise @ means.T, assume_a="pos")
            slopes = (means.T - noise.T @ inner) / ridge
        return slopes, self.prior_weight * np.log(members.sum(1) + 1e-3) - (means * slopes.T).sum(1) / 2
