"""How far the hospital alone predicts the label."""

import numpy as np
import pandas as pd

from mil.cohort.splits import KFold

_FOLDS = 5


def hospital_auroc(slides: pd.DataFrame) -> float | None:
    """Of guessing a held-out patient's label from the other patients of their hospital, each class against the rest."""
    from scipy.stats import mannwhitneyu

    cases = slides.drop_duplicates(["group", "label"]).assign(stratum=lambda frame: frame.label)
    folds = KFold(_FOLDS).partition(cases, 0)
    areas: dict[str, list[float]] = {}
    for fold in range(_FOLDS):
        train, test = cases[folds != fold], cases[folds == fold]
        for label in set(test.label) if test.label.nunique() > 1 else ():
            usual, within = (train.label == label).mean(), (train.label == label).groupby(train.site)
            guess = test.site.map((within.sum() + usual) / (within.size() + 1)).fillna(usual).round(12)
            yes, no = guess[test.label == label], guess[test.label != label]
            areas.setdefault(label, []).append(
                mannwhitneyu(yes, no, method="asymptotic").statistic / len(yes) / len(no)
            )
    return float(np.mean([np.mean(own) for own in areas.values()])) if areas else None
