"""The scores of several methods on the same slides, as tables."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mil.cohort.cohort import UNKNOWN
from retrieval.benchmark import Searched
from retrieval.corpus import numbered
from retrieval.scoring import KS, NO_CANDIDATE, UNITS, f1_scores, per_case, vote

KEYS = ["method", "organ", "exclude", "unit", "k"]


@dataclass(frozen=True)
class Outcome:
    """What one method predicted in one organ. Cases are slides, or patient-diagnosis pairs."""

    key: tuple[str, str, str, str, int]  # see KEYS
    diagnoses: list[str]
    slides: np.ndarray  # for each case, the position among the organ's slides of one of its own
    true: np.ndarray
    predicted: np.ndarray  # (variants, cases)


@dataclass(frozen=True)
class Results:
    slides: pd.DataFrame
    searches: Sequence[Searched]

    def _outcomes(self) -> Iterator[Outcome]:
        for organ, rows in self.slides.groupby("organ").indices.items():
            labels = np.zeros(len(self.slides), int)
            labels[rows], diagnoses = pd.factorize(self.slides.label.iloc[rows], sort=True)
            cases = self.slides.iloc[rows].groupby(["patient_id", "label"]).ngroup().to_numpy()
            members = dict(zip(UNITS, (np.arange(len(rows)), np.unique(cases, return_index=True)[1])))
            for searched in self.searches:
                for (exclude, found), k in itertools.product(searched.neighbours.items(), KS):
                    by_slide = [vote(labels, variant[rows, :k]) for variant in found.rows]
                    by_patient = [
                        per_case(cases, *pair) for pair in zip(by_slide, found.distances[:, rows, 0])
                    ]
                    for unit, predicted in zip(UNITS, (by_slide, by_patient)):
                        key = searched.pipeline.name, organ, exclude, unit, k
                        yield Outcome(
                            key,
                            list(diagnoses),
                            members[unit],
                            labels[rows][members[unit]],
                            np.array(predicted),
                        )

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return list(self._outcomes())

    @cached_property
    def diagnoses(self) -> pd.DataFrame:
        """F1 and support of each diagnosis."""
        rows = []
        for outcome in self.outcomes:
            f1 = np.mean([f1_scores(outcome.true, predicted) for predicted in outcome.predicted], axis=0)
            rows += [(*outcome.key, *row) for row in zip(outcome.diagnoses, np.bincount(outcome.true), f1)]
        return pd.DataFrame(rows, columns=[*KEYS, "diagnosis", "support", "f1"])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Macro-F1 of each organ, and how many of its cases were left with no candidate."""
        scores = self.diagnoses.groupby(KEYS, sort=False).f1.mean().rename("macro_f1").reset_index()
        return scores.assign(
            no_candidate=[(outcome.predicted == NO_CANDIDATE).sum(1).mean() for outcome in self.outcomes]
        )

    def confusions(self) -> pd.DataFrame:
        """How often each diagnosis was taken for each other, by patient, with `exclude=patient`."""
        rows = []
        for outcome in self.outcomes:
            method, organ, exclude, unit, k = outcome.key
            if exclude == unit == "patient":
                names = [*outcome.diagnoses, "(no candidate)"]
                pairs, counts = np.unique(
                    np.stack([outcome.true, outcome.predicted[0]], 1), axis=0, return_counts=True
                )
                rows += [
                    (method, organ, k, names[true], names[predicted], n)
                    for (true, predicted), n in zip(pairs, counts)
                ]
        return pd.DataFrame(rows, columns=["method", "organ", "k", "diagnosis", "predicted", "patients"])

    def neighbours(self) -> pd.DataFrame:
        ids, parts = self.slides.slide_id.to_numpy(), []
        for searched in self.searches:
            for exclude, found in searched.neighbours.items():
                if exclude != "control":
                    query, rank = np.nonzero(found.rows[0] >= 0)
                    columns = {
                        "query": ids[query],
                        "rank": rank + 1,
                        "slide_id": ids[found.rows[0, query, rank]],
                    }
                    labels = {"method": searched.pipeline.name, "exclude": exclude}
                    parts.append(
                        pd.DataFrame(labels | columns | {"distance": found.distances[0, query, rank]})
                    )
        return pd.concat(parts, ignore_index=True)

    def same_hospital(self) -> pd.DataFrame:
        """The share of nearest neighbours from the query's own hospital, and that of a random candidate."""
        slides = self.slides

        def others(*columns: str) -> pd.Series:
            everyone, own = (
                slides.groupby([*columns, *more]).slide_id.transform("size") for more in ([], ["group"])
            )
            return everyone - own

        known, sites = (slides.site != UNKNOWN).to_numpy(), numbered(slides.site)
        chance = (others("organ", "site") / others("organ"))[known].mean()
        rows = []
        for searched in self.searches:
            first = searched.neighbours["patient"].rows[0, :, 0]
            rows.append(
                (searched.pipeline.name, (sites[first] == sites)[known & (first >= 0)].mean(), chance)
            )
        return pd.DataFrame(rows, columns=["method", "same_hospital", "chance"])

    def single_hospital_diagnoses(self) -> list[str]:
        hospitals = self.slides.groupby(["organ", "label"]).site.nunique()
        return [f"{organ} {label}" for organ, label in hospitals.index[hospitals == 1]]

    def methods(self) -> pd.DataFrame:
        """Each method's encoder and cost."""
        rows = []
        for searched in self.searches:
            pipeline = searched.pipeline
            cost = 1e3 * searched.seconds / len(self.slides), pipeline.method.bytes_per_slide(pipeline.corpus)
            rows.append((pipeline.name, pipeline.encoder, pipeline.method.supervised, *cost))
        return pd.DataFrame(
            rows, columns=["method", "encoder", "supervised", "ms_per_slide", "bytes_per_slide"]
        )
