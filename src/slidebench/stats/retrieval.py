"""Comparing retrieval methods: over organs, and by resampling patients."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from retrieval.corpus import numbered
from retrieval.results import KEYS, Results
from retrieval.scoring import f1_scores
from slidebench.stats.basic import ALPHA, holm, interval, p_two_sided, untestable

CONDITION = ["exclude", "unit", "k"]
FEW_ORGANS = 5  # with fewer, the bootstrap gives the verdict
SAMPLES = 2000
TEST_COLUMNS = [
    *("method", "baseline", *CONDITION, "n", "mean_difference", "p", "p_holm"),
    *("bootstrap_low", "bootstrap_high", "p_bootstrap", "p_bootstrap_holm", "verdict", "note"),
]
Samples = dict[tuple[Any, ...], np.ndarray]  # by the values of KEYS


def resampled(strata: np.ndarray, rng: np.random.Generator, samples: int = SAMPLES) -> np.ndarray:
    """(samples, patients): how often each is drawn, within its stratum, so that no class vanishes."""
    weights = np.empty((samples, len(strata)), np.float32)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        draws = rng.integers(len(members), size=(samples, len(members))) + np.arange(samples)[:, None] * len(
            members
        )
        weights[:, members] = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return weights


def percentiles(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(samples, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def bootstrap(results: Results) -> Samples:
    """Each score under resampling of the querying patients. Every method sees the same samples."""
    samples: Samples = {}
    by_organ = defaultdict(list)
    for outcome in results.outcomes:
        if outcome.key[2] != "control":
            by_organ[outcome.key[1], outcome.key[3]].append(outcome)
    for number, (organ, slides) in enumerate(results.slides.groupby("organ")):
        strata = slides.groupby("group").label.first()
        weights = resampled(numbered(strata), np.random.default_rng(number))
        for unit in ("slide", "patient"):
            by_case = weights[:, numbered(slides.group)[by_organ[organ, unit][0].slides]]
            for outcome in by_organ[organ, unit]:
                samples[outcome.key] = f1_scores(outcome.true, outcome.predicted[0], by_case).mean(1)
    return samples


def with_intervals(scores: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    keys = scores[KEYS].itertuples(index=False, name=None)
    low, high = np.array(
        [percentiles(samples[key]) if key in samples else (np.nan, np.nan) for key in keys]
    ).T
    return scores.assign(ci_low=low, ci_high=high)


def summary(scores: pd.DataFrame) -> pd.DataFrame:
    """Mean, standard deviation and t interval over organs."""
    keys = ["method", *CONDITION]
    return pd.DataFrame(
        dict(zip(keys, key)) | {"organs": len(values)} | interval(values.to_numpy())._asdict()
        for key, values in scores.groupby(keys, sort=False).macro_f1
    )


def tests(scores: pd.DataFrame, samples: Samples, baseline: str) -> pd.DataFrame:
    """Each method against the baseline, two-sided, with Holm's correction within a condition."""
    rows = []
    for condition, group in scores.groupby(CONDITION, sort=False):
        table = group.pivot(index="organ", columns="method", values="macro_f1")
        for method in group.method.unique():
            if method == baseline or baseline not in table:
                continue
            differences = (table[method] - table[baseline]).to_numpy()
            row = {
                "method": method,
                "baseline": baseline,
                **dict(zip(CONDITION, condition)),
                "n": len(differences),
            }
            row |= {
                "mean_difference": differences.mean(),
                "p": p_two_sided(differences),
                "note": untestable(differences, "organ"),
            }
            if condition[0] != "control":
                drawn = np.mean(
                    [
                        samples[method, organ, *condition] - samples[baseline, organ, *condition]
                        for organ in table.index
                    ],
                    0,
                )
                tail = (min((drawn <= 0).sum(), (drawn >= 0).sum()) + 1) / (len(drawn) + 1)
                row |= dict(
                    zip(("bootstrap_low", "bootstrap_high"), percentiles(drawn)), p_bootstrap=min(2 * tail, 1)
                )
            rows.append(row)
    frame = pd.DataFrame(rows, columns=TEST_COLUMNS).astype(dict.fromkeys(TEST_COLUMNS[6:-2], float))
    for p in ("p", "p_bootstrap"):
        frame[f"{p}_holm"] = frame.groupby(CONDITION)[p].transform(holm)
    p = deciding_p(frame)
    verdict = np.select(
        [p.isna(), p >= ALPHA, frame.mean_difference > 0],
        ["not available", "no clear difference", "better"],
        "worse",
    )
    return frame.assign(verdict=verdict)


def deciding_p(tests: pd.DataFrame) -> pd.Series:
    return tests.p_holm.where(tests.n >= FEW_ORGANS, tests.p_bootstrap_holm)


def wins(scores: pd.DataFrame, value: str, contest: list[str]) -> pd.Series:
    """How often each method is best. Methods that tie all win, except at 0 or 1."""
    table = scores.pivot(index=contest, columns="method", values=value).round(12)
    best = table.max(axis=1)
    won = table.eq(best, axis=0)
    return won[~((won.sum(axis=1) > 1) & best.isin([0, 1]))].sum().reindex(scores.method.unique())


def threshold(values: np.ndarray) -> float | None:
    """Where the weighted densities of a two-component Gaussian mixture cross, if they do between its means."""
    if len(np.unique(values)) < 6:
        return None
    from scipy.optimize import brentq
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(2, n_init=10, random_state=0).fit(values.reshape(-1, 1).astype(float))

    def lean(x: float) -> float:
        return float(mixture.predict_proba([[x]])[0, 0] - 0.5)

    low, high = sorted(mixture.means_.ravel())
    return float(brentq(lean, low, high)) if lean(low) * lean(high) < 0 else None
