"""t intervals and tests, with Nadeau and Bengio's correction for overlapping folds, and Holm's."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


class Interval(NamedTuple):
    mean: float
    sd: float
    ci_low: float
    ci_high: float


def _standard_error(values: np.ndarray, overlap: float) -> float:
    return float(np.sqrt(values.var(ddof=1) * (1 / len(values) + overlap)))


def interval(values: np.ndarray, overlap: float = 0.0) -> Interval:
    """The 95% t interval of the mean. `overlap` is n_test / n_train for resampled folds."""
    if len(values) < 2:
        return Interval(values[0] if len(values) else np.nan, np.nan, np.nan, np.nan)
    reach = stdtrit(len(values) - 1, 1 - ALPHA / 2) * _standard_error(values, overlap)
    return Interval(values.mean(), values.std(ddof=1), values.mean() - reach, values.mean() + reach)


def untestable(differences: np.ndarray, unit: str) -> str:
    """Why these paired differences allow no t-test, or an empty string."""
    if len(differences) < 2:
        return f"needs two or more {unit}s in common"
    return f"the difference is the same in every {unit}" if np.ptp(differences) < 1e-12 else ""


def p_greater(differences: np.ndarray, overlap: float = 0.0) -> float:
    """One-sided: the chance of a mean this far above zero if the true one is zero."""
    if untestable(differences, "pair"):
        return np.nan
    return float(stdtr(len(differences) - 1, -differences.mean() / _standard_error(differences, overlap)))


def p_two_sided(differences: np.ndarray) -> float:
    return 2 * min(p_greater(differences), p_greater(-differences))


def holm(p: pd.Series) -> pd.Series:
    """Holm's adjusted p-values, over those that exist."""
    tested = p.dropna().sort_values()
    return (tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1).reindex(p.index)
