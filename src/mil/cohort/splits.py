"""Ways to divide a cohort into training and held-out slides. No group is ever on both sides."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from mil.cohort.cohort import UNKNOWN, connected
from mil.errors import InputError, listing, require_number

TUNE = "tune"
Fold = int | str


class Split(ABC):
    """A split sees `slide_id`, `patient_id`, `group`, `stratum` and, where known, `site`."""

    def roles(self, slides: pd.DataFrame, fold: Fold) -> np.ndarray:
        """`train`, `test` or an empty string (unused) for each slide."""
        if fold != TUNE and (type(fold) is not int or fold < 0):
            raise InputError(f"fold must be a whole number from 0, or {TUNE}, not {fold!r}.")
        roles = self._roles(slides, fold)
        train, test = slides[roles == "train"], slides[roles == "test"]
        if train.empty or test.empty:
            raise InputError(
                f"Fold {fold} has {len(train)} training and {len(test)} held-out slides, and needs some of"
                " both. Use more patients or another split."
            )
        leaked = test.patient_id[test.group.isin(train.group)].unique()
        if len(leaked):
            raise InputError(
                f"Fold {fold} of {self} puts {len(leaked)} patients on both sides: {listing(leaked)}. "
                "Move each patient's slides to one side, or use split=mccv."
            )
        return roles

    def identity(self) -> Any:
        """What tells this scheme from others, wherever its files are."""
        return [type(self).__name__, vars(self)]

    @abstractmethod
    def _roles(self, slides: pd.DataFrame, fold: Fold) -> np.ndarray: ...


def _sides(held_out: pd.Series | np.ndarray) -> np.ndarray:
    return np.where(held_out, "test", "train")


def _shuffled_groups(slides: pd.DataFrame, salt: str) -> pd.Series:
    """Each group's rarest stratum, ordered by stratum and then at random.

    The order comes from a hash of the id, so neither row order nor a library's version changes it.
    """
    pairs = slides[["group", "stratum"]].drop_duplicates()
    pairs["size"] = pairs.groupby("stratum").group.transform("size")
    groups = pairs.sort_values(["size", "stratum"]).drop_duplicates("group")
    groups["draw"] = [xxhash.xxh3_64_intdigest(f"{salt}/{group}".encode()) for group in groups.group.tolist()]
    return groups.sort_values(["stratum", "draw"]).set_index("group").stratum


@dataclass
class MonteCarlo(Split):
    """Each fold holds out a fresh random share of every class's patients."""

    test_fraction: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        require_number("split.test_fraction", self.test_fraction, 0.01, 0.9)

    def _roles(self, slides: pd.DataFrame, fold: Fold) -> np.ndarray:
        strata = _shuffled_groups(slides, f"{self.seed}/{fold}")
        within = strata.groupby(strata)
        size = within.transform("size")
        quota = np.minimum(np.maximum(np.floor(size * self.test_fraction + 0.5), 1), size - 1)
        return _sides(slides.group.map(within.cumcount() < quota))


@dataclass
class KFold(Split):
    """Each patient is held out in exactly one of `folds` folds."""

    folds: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        require_number("split.folds", self.folds, 2, whole=True)
        require_number("split.seed", self.seed, 0, 2**31, whole=True)

    def partition(self, slides: pd.DataFrame, seed: int) -> np.ndarray:
        """The fold that holds out each slide."""
        groups = _shuffled_groups(slides, str(seed)).index
        return slides.group.map(pd.Series(np.arange(len(groups)) % self.folds, index=groups)).to_numpy()

    def _roles(self, slides: pd.DataFrame, fold: Fold) -> np.ndarray:
        if fold == TUNE:
            return _sides(self.partition(slides, self.seed + 2**31 - 1) == 0)
        if int(fold) >= self.folds:
            raise InputError(
                f"This split has folds 0 to {self.folds - 1}, not {fold}. Change fold or split.folds."
            )
        return _sides(self.partition(slides, self.seed) == fold)


@dataclass
class BySite(KFold):
    """Each hospital is held out in exactly one fold. Hospitals that share a patient go together."""

    def partition(self, slides: pd.DataFrame, seed: int) -> np.ndarray:
        from sklearn.model_selection import StratifiedGroupKFold

        if "site" not in slides:
            raise InputError("split=site needs each slide's hospital. Name its column with dataset.site.")
        if (unknown := slides.slide_id[slides.site == UNKNOWN]).size:
            raise InputError(
                f"split=site needs each slide's hospital, but {listing(unknown)} have none. Fill them in."
            )
        hospitals = connected(slides.site, slides.group)
        if hospitals.nunique() < self.folds:
            raise InputError(
                f"split=site with {self.folds} folds needs as many hospitals that share no patient, and found"
                f" {hospitals.nunique()}. Lower split.folds (2 at least) or use split=kfold."
            )
        if hospitals.nunique() == self.folds:
            return np.asarray(pd.factorize(hospitals, sort=True)[0])
        folds = np.zeros(len(slides), int)
        splitter = StratifiedGroupKFold(self.folds, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class rarer than the folds
            for fold, (_, held_out) in enumerate(splitter.split(slides, slides.stratum, hospitals)):
                folds[held_out] = fold
        return folds
