"""Scores on an external cohort, with intervals from resampling its patients."""

import numpy as np
import pandas as pd

from mil.tasks.base import Task
from slidebench.stats.retrieval import percentiles

SAMPLES = 1000


def scores_with_intervals(task: Task, predictions: pd.DataFrame) -> pd.DataFrame:
    members = list(predictions.groupby("patient_id").indices.values())
    rng, samples = np.random.default_rng(0), []
    for _ in range(SAMPLES):
        drawn = [members[patient] for patient in rng.integers(len(members), size=len(members))]
        # A patient who is drawn twice counts as two.
        ids = np.repeat(np.arange(len(drawn)), [len(rows) for rows in drawn])
        samples.append(task.scores(predictions.iloc[np.concatenate(drawn)].assign(patient_id=ids)))
    table, rows = pd.DataFrame(samples, dtype=float), []
    for metric, value in task.scores(predictions).items():
        defined = table[metric].dropna().to_numpy()
        interval = (
            percentiles(defined) if value is not None and len(members) > 1 and len(defined) else (np.nan,) * 2
        )
        rows.append((metric, value, *interval, len(predictions), len(members)))
    return pd.DataFrame(rows, columns=["metric", "value", "ci_low", "ci_high", "slides", "patients"])
