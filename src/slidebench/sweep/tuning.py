"""Carrying the winner of `fold=tune` into the scored folds."""

from collections import defaultdict
from statistics import fmean

from mil.cohort.splits import TUNE
from mil.errors import InputError
from slidebench.config import Config
from slidebench.runs import Run


def winner(runs: list[Run], like: Config, typed: Config) -> tuple[Config, int]:
    """The best settings among the tuning runs that agree with `like` and `typed`, and how many were tried."""
    tried = defaultdict(list)
    for metrics in (run.metrics for run in runs):
        fits = like.items() <= metrics.items() and all(
            metrics["changes"].get(key) == typed[key] for key in typed
        )
        if fits and metrics["fold"] == TUNE and metrics[metrics["metric"]] is not None:
            tried[metrics["setting_digest"]].append(metrics)
    if len(tried) < 2:
        raise InputError(
            f"tuned=true needs at least two finished fold=tune settings of {like['aggregator']} on this data,"
            f" and found {len(tried)}. First run the same command with experiment=tune in place of tuned and"
            " fold."
        )
    best = max(sorted(tried), key=lambda key: fmean(metrics[metrics["metric"]] for metrics in tried[key]))
    return dict(tried[best][0]["changes"]), len(tried)
