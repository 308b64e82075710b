"""Which models have seen which of the patients to predict."""

import numpy as np
import pandas as pd

from mil.cohort.cohort import connected
from mil.cohort.values import key
from slidebench.prediction.ensemble import Ensemble


def known_patients(ensemble: Ensemble) -> dict[str, str]:
    """By slide id, for the slides of the cohort that was trained on."""
    tables = [run.table("split") for run in ensemble.runs]
    return {slide: patient for table in tables for slide, patient in zip(table.slide_id, table.patient_id)}


def seen(ensemble: Ensemble, slides: pd.DataFrame) -> np.ndarray:
    """(slides, models): true where the model trained on the patient, known by any id or by the same features."""
    patients, names = slides.patient_id.map(key), slides.slide_id.map(key)
    groups, columns = connected(patients, slides.digest), []
    for run, model in zip(ensemble.runs, ensemble.models):
        train = run.table("split").query("role == 'train'")
        hit = patients.isin(train.patient_id.map(key)) | names.isin(train.slide_id.map(key))
        hit |= slides.digest.isin(model.facts["trained_on"])
        columns.append(groups.isin(groups[hit]))
    return np.stack(columns, 1)
