"""Intervals and tests against SciPy and statsmodels."""

import false_positives
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from slidebench.stats import retrieval
from slidebench.stats.basic import holm, interval, p_greater, p_two_sided
from slidebench.stats.hospitals import hospital_auroc


@given(st.integers(0, 999), st.integers(2, 30))
def test_t_tests_and_intervals(seed, n):
    a, b = np.random.default_rng(seed).normal(size=(2, n))
    assert p_greater(a - b) == pytest.approx(stats.ttest_rel(a, b, alternative="greater").pvalue)
    assert p_two_sided(a - b) == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert interval(a)[2:] == pytest.approx(tuple(stats.ttest_1samp(a, 0).confidence_interval()))
    t = stats.ttest_rel(a, b).statistic / np.sqrt(1 + n * 0.25)
    assert p_greater(a - b, 0.25) == pytest.approx(stats.t.sf(t, n - 1))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm(p):
    assert list(holm(pd.Series([np.nan, *p]))[1:]) == pytest.approx(list(multipletests(p, method="holm")[1]))


def test_the_retrieval_studys_interval():
    values = 0.689 + 0.209 * stats.zscore(np.arange(17), ddof=1)
    assert interval(values)[2:] == pytest.approx((0.581, 0.796), abs=1e-3)


def test_what_the_data_cannot_support_is_not_available():
    assert np.isnan(p_greater(np.array([0.1]))) and np.isnan(p_greater(np.full(5, 0.1)))
    assert retrieval.threshold(np.array([1, 2, 3])) is None


def test_the_verdict_keeps_false_positives_near_five_percent():
    plain, verdict = false_positives.rates(300, rivals=1)
    assert verdict < 0.08 and plain > 0.15


def test_the_threshold_is_where_the_weighted_densities_cross():
    quantiles = stats.norm.ppf((np.arange(900) + 0.5) / 900)
    values = np.concatenate([quantiles, 8 + quantiles[4::9]])
    assert retrieval.threshold(values) == pytest.approx(4 + np.log(9) / 8, abs=0.05)


def test_wins_leave_out_ties_at_the_ends():
    scores = pd.DataFrame(
        {"organ": list("aabbccdd"), "method": list("xy" * 4), "f1": [1, 1, 0, 0, 0.5, 0.5, 1, 0.9]}
    )
    assert retrieval.wins(scores, "f1", ["organ"]).to_dict() == {"x": 2, "y": 1}


def test_many_small_hospitals_do_not_seem_to_predict_a_random_label():
    rng = np.random.default_rng(0)
    slides = pd.DataFrame(
        {
            "group": np.arange(1000).astype(str),
            "label": rng.choice(["A", "B"], 1000),
            "site": rng.integers(300, size=1000),
        }
    )
    assert hospital_auroc(slides) == pytest.approx(0.5, abs=0.06)
