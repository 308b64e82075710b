"""The slides that are searched, and whom each query may not retrieve."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mil.cohort.cohort import Cohort, connected
from mil.cohort.splits import BySite, KFold
from mil.errors import listing
from mil.features.bags import Bags

if TYPE_CHECKING:
    from retrieval.methods.base import Pipeline
    from retrieval.methods.learned import HeldOutModel, Learned

MIN_PATIENTS = 4
PERMUTATIONS = 20


class Unavailable(Exception):
    """These slides cannot support a method or a check. The message says why."""


def searchable(cohort: Cohort) -> Cohort:
    """Without diagnoses of too few patients, nor organs that this leaves with one diagnosis."""
    slides = cohort.slides if "organ" in cohort.slides else cohort.slides.assign(organ="all")
    rare = slides.groupby(["organ", "label"]).patient_id.transform("nunique") < MIN_PATIENTS
    alone = slides.label.mask(rare).groupby(slides.organ).transform("nunique") < 2
    cohort = cohort.with_slides(slides)
    names = listing(sorted(set(slides.organ[rare] + " " + slides.label[rare])), 100)
    cohort = cohort.without(rare, f"of diagnoses with fewer than {MIN_PATIENTS} patients ({names})")
    organs = listing(sorted(set(slides.organ[alone & ~rare])), 100)
    return cohort.without(alone[~rare].to_numpy(), f"of organs left with one diagnosis ({organs})")


def numbered(values: pd.Series) -> np.ndarray:
    return np.asarray(pd.factorize(values, sort=True)[0])


@dataclass(frozen=True)
class Exclusion:
    """No query retrieves its own patient, nor a slide with its own number in a row of `hospitals`."""

    name: str
    hospitals: np.ndarray  # (variants, slides); results are averaged over the variants
    by_hospital: bool = True

    def split(self, slides: pd.DataFrame, most: int) -> tuple[KFold, pd.DataFrame]:
        """For a supervised method: up to `most` folds that keep a query's patient or hospital out of training."""
        slides = slides.assign(stratum=slides.organ + ": " + slides.label)
        if not self.by_hospital:
            return KFold(most), slides
        slides = slides.assign(site=[f"hospital {number}" for number in self.hospitals[0, slides.index]])
        folds = min(most, connected(slides.site, slides.group).nunique(), slides.stratum.value_counts().max())
        if folds < 2:
            raise Unavailable("there is no other hospital to learn from")
        return BySite(int(folds)), slides

    def folds(self, slides: pd.DataFrame, most: int) -> np.ndarray:
        """The fold that holds out each slide. With nothing to learn from, all are in one."""
        try:
            split, slides = self.split(slides, most)
        except Unavailable:
            return np.zeros(len(slides), int)
        return split.partition(slides, split.seed)


def exclusions(slides: pd.DataFrame, seed: int = 0) -> list[Exclusion]:
    """`patient`, and with two hospitals or more, `site` and `control`.

    The control permutes patients' hospitals within each class. It removes as many candidates as
    `site` does, but not those of the query's real hospital.
    """
    groups = numbered(slides.group)
    found = [Exclusion("patient", groups[None], by_hospital=False)]
    if "site" not in slides or slides.site.nunique() < 2:
        return found
    sites = numbered(slides.site)
    first = np.unique(groups, return_index=True)[1]
    classes = slides.groupby(["organ", "label"]).ngroup().to_numpy()[first]
    rng = np.random.default_rng(seed)
    permuted = np.empty((PERMUTATIONS, len(first)), sites.dtype)
    for row in permuted:
        row[np.argsort(classes, kind="stable")] = sites[first][np.lexsort((rng.random(len(first)), classes))]
    return [*found, Exclusion("site", sites[None]), Exclusion("control", permuted[:, groups])]


@dataclass(frozen=True)
class Corpus:
    """What a method works on. `slides` is sorted by id, and `bags` follows it."""

    slides: pd.DataFrame
    bags: Bags
    peers: Mapping[str, Pipeline] = field(default_factory=dict)  # for methods that combine others
    train: Callable[[Learned, Sequence[Exclusion]], Mapping[str, Sequence[HeldOutModel]]] | None = None
    memo: dict[Any, Any] = field(default_factory=dict)  # a method's own, for as long as this corpus lives

    @cached_property
    def organs(self) -> dict[str, np.ndarray]:
        return dict(self.slides.groupby("organ").indices)
