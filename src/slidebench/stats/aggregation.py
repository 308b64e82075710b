"""Comparing finished runs: aggregators against the baseline, encoders with each other, and ranks."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mil.cohort.splits import TUNE
from slidebench.runs import Run
from slidebench.stats.basic import holm, interval, p_greater, untestable

BASELINE = "abmil"
STUDY = ["dataset", "task", "split", "scheme_digest"]  # runs outside one study are never paired
ROW = [*STUDY, "encoder", "aggregator", "setting"]
TEST_COLUMNS = ["folds", "mean_difference", "p_paired", "p_corrected", "p_holm", "note"]


def scored(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run that may be compared. Runs that share a name but not their inputs get different names."""
    frame = pd.DataFrame(
        run.metrics | {"run": run, "score": run.metrics[run.metrics["metric"]]}
        for run in runs
        if run.metrics["purpose"] == "benchmark" and run.metrics["fold"] != TUNE
    )
    if frame.empty:
        return frame
    frame = frame.astype({"score": float}).sort_values("finished", ignore_index=True)
    names = ["dataset", "encoder"]
    frame[names] = frame.groupby(["data_digest", "synthetic"])[names].transform(
        "last"
    )  # a cohort that was renamed
    frame["split_setting"] = [_among(changes, "split.") for changes in frame.changes]
    frame["shared_setting"] = [
        _among(changes, ("task.", "optimizer.", "trainer.")) for changes in frame.changes
    ]
    frame["version"] = frame.cohort_digest + frame.synthetic.astype(str)
    frame["superseded"] = False
    for name, digest, within in (
        ("dataset", "version", ["task"]),
        ("encoder", "data_digest", ["dataset", "task"]),
        ("split", "scheme_digest", ["dataset", "task", "split_setting"]),
        ("setting", "setting_digest", ROW[:-1]),
    ):
        older = frame[digest] != frame.groupby([name, *within])[digest].transform("last")
        frame[name] = frame[name].mask(older, (frame[name] + " [" + frame[digest].str[:6] + "]").str.strip())
        frame["superseded"] |= older
    return frame.assign(row=(frame.aggregator + " " + frame.setting).str.strip())


def _among(changes: dict[str, Any], prefixes: str | tuple[str, ...]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(changes.items()) if key.startswith(prefixes))


def by_fold(runs: pd.DataFrame) -> pd.DataFrame:
    """The seeds of each fold, averaged."""
    first = [
        "row",
        "family",
        "metric",
        "synthetic",
        "superseded",
        "tuned",
        "shared_setting",
        "train_patients",
        "test_patients",
    ]
    grouped = runs.groupby([*ROW, "fold", "split_digest"], as_index=False)
    return grouped.agg(score=("score", "mean"), **{column: (column, "first") for column in first})


def _overlap(folds: pd.DataFrame) -> float:
    return float(folds.test_patients.sum() / max(folds.train_patients.sum(), 1))


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (key, folds), (_, own) in zip(by_fold(runs).groupby(ROW), runs.groupby(ROW)):
        defined = folds.dropna(subset="score")
        rows.append(
            dict(zip(ROW, key))
            | {"folds": len(defined), "metric": own.metric.iloc[0]}
            | interval(defined.score.to_numpy(), _overlap(defined))._asdict()
            | {
                "runs": len(own),
                "undefined": int(own.score.isna().sum()),
                "train_seconds": own.train_seconds.median(),
            }
            | {
                column: own[column].iloc[-1]
                for column in ("parameters", "synthetic", "tuned", "family", "row")
            }
        )
    return pd.DataFrame(rows)


def compare(folds: pd.DataFrame, baseline: pd.DataFrame) -> dict[str, Any]:
    """Is `folds` better than `baseline`, on the folds that both finished with identical splits?"""
    keys = ["fold", "split_digest"]
    paired = folds.merge(baseline[[*keys, "score"]], on=keys, suffixes=("", "_baseline")).dropna(
        subset=["score", "score_baseline"]
    )
    differences = (paired.score - paired.score_baseline).to_numpy()
    return {
        "folds": len(differences),
        "mean_difference": differences.mean() if len(differences) else np.nan,
        "p_paired": p_greater(differences),
        "p_corrected": p_greater(differences, _overlap(paired)),
        "note": untestable(differences, "fold"),
    }


def _baseline_for(row: pd.DataFrame, baselines: list[pd.DataFrame]) -> pd.DataFrame | None:
    """The baseline that was trained most alike. A tuned row needs one tuned over as many settings."""
    own = row.iloc[0]
    options = [folds for folds in baselines if folds.tuned.iloc[0] == own.tuned]

    def unlikeness(folds: pd.DataFrame) -> tuple[bool, bool, int]:
        other = folds.iloc[0]
        return (
            other.superseded,
            own.aggregator != BASELINE and other.shared_setting != own.shared_setting,
            len(other.setting),
        )

    best = min(options, key=unlikeness, default=None)
    return None if best is row else best


def aggregator_tests(runs: pd.DataFrame) -> pd.DataFrame:
    """Each row against the baseline, with Holm's correction within a study and encoder."""
    tests = []
    family = [*STUDY, "encoder"]
    for _, group in by_fold(runs).groupby(family):
        rows = [folds for _, folds in group.groupby(["aggregator", "setting"])]
        baselines = [folds for folds in rows if folds.aggregator.iloc[0] == BASELINE]
        for folds in rows:
            if (baseline := _baseline_for(folds, baselines)) is not None:
                against = {"baseline": BASELINE, "baseline_setting": baseline.setting.iloc[0]}
                tests.append(
                    folds.iloc[0][[*ROW, "row", "synthetic"]].to_dict() | against | compare(folds, baseline)
                )
    return _corrected(tests, [*ROW, "row", "synthetic", "baseline", "baseline_setting"], family)


def encoder_tests(runs: pd.DataFrame) -> pd.DataFrame:
    """Each encoder against each other, for one aggregator. Holm's correction covers all of its pairs."""
    tests = []
    for _, group in by_fold(runs).groupby([*STUDY, "aggregator", "shared_setting", "row"]):
        for (_, folds), (name, baseline) in itertools.permutations(group.groupby("encoder"), 2):
            tests.append(
                folds.iloc[0][[*ROW, "synthetic"]].to_dict() | {"baseline": name} | compare(folds, baseline)
            )
    return _corrected(tests, [*ROW, "synthetic", "baseline"], [*STUDY, "aggregator", "setting"])


def _corrected(tests: list[dict[str, Any]], labels: list[str], family: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(tests, columns=[*labels, *TEST_COLUMNS]).astype(
        dict.fromkeys(TEST_COLUMNS[1:-1], float)
    )
    return frame.assign(p_holm=frame.groupby(family).p_corrected.transform(holm))


def ranks(runs: pd.DataFrame) -> pd.DataFrame:
    """Mean ranks over datasets, of the rows that all of them have, and Friedman's test.

    A dataset's encoders are averaged first: they share patients, so they are not separate evidence.
    """
    from scipy.stats import friedmanchisquare

    tables = []
    folds = by_fold(runs[~runs.superseded & (runs.tuned == 0)])
    for (synthetic, task, split), group in folds.groupby(["synthetic", "task", "split"]):
        scores = group.pivot_table("score", ["dataset", "encoder", "split_digest"], "row")
        everywhere = scores.notna().groupby("dataset").any().all()
        means = scores.loc[:, everywhere].dropna().groupby("dataset").mean()
        if min(means.shape) < 2:
            continue
        testable = means.shape[1] > 2 and (means.nunique(axis=1) > 1).any()
        table = (
            means.rank(axis=1, ascending=False)
            .mean()
            .sort_values()
            .rename("mean_rank")
            .rename_axis("aggregator")
            .reset_index()
        )
        p = friedmanchisquare(*means.to_numpy().T).pvalue if testable else np.nan
        tables.append(
            table.assign(datasets=len(means), p_friedman=p, task=task, split=split, synthetic=synthetic)
        )
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
