"""How often each test finds a difference that is not there, on synthetic cohorts with overlapping folds.

Methods are mean-difference classifiers, each on features of its own that are equally informative.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from slidebench.stats.basic import ALPHA, holm, p_greater


def fold_scores(rng, methods, patients=200, folds=20, width=10):
    """(methods, folds) of AUROCs, on stratified 80/20 splits of one cohort."""
    x = rng.normal(size=(2, patients // 2, methods, width))
    x[1] += 0.4
    held, scores = patients // 10, []
    for _ in range(folds):
        drawn = np.stack([rng.permutation(own) for own in x])
        direction = np.diff(drawn[:, held:].mean(1), axis=0)[0]
        ranks = rankdata((drawn[:, :held] * direction).sum(-1).reshape(2 * held, methods), axis=0)
        scores.append((ranks[held:].mean(0) - (held + 1) / 2) / held)
    return np.array(scores).T


def rates(cohorts, rivals):
    """The share of cohorts in which any of `rivals` is said to beat the baseline: plain, and by the verdict."""
    rng, found = np.random.default_rng(0), []
    for _ in range(cohorts):
        baseline, *others = fold_scores(rng, 1 + rivals)
        plain, corrected = (
            pd.Series([p_greater(own - baseline, overlap) for own in others]) for overlap in (0, 0.25)
        )
        found.append((plain.min() < ALPHA, holm(corrected).min() < ALPHA))
    return np.mean(found, axis=0)


if __name__ == "__main__":
    for rivals in (1, 10):
        print(
            "{} against the baseline: plain t-test {:.1%}, verdict {:.1%}".format(
                rivals, *rates(2000, rivals)
            )
        )
