"""The models of supervised retrieval methods, trained as ordinary runs."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mil.cohort.cohort import Cohort
from mil.features.bags import Bags
from mil.files import digest, write_text
from retrieval.corpus import MIN_PATIENTS, Exclusion, Unavailable
from retrieval.methods.learned import HeldOutModel, Learned
from slidebench.config import quoted, typed_overrides
from slidebench.runs import Run
from slidebench.study.methods import Choice

_PASSED_ON = ("trainer", "optimizer", "logger", "seed", "cluster")


def train_models(
    output_dir: Path, cohort: Cohort, choice: Choice, method: Learned, exclusions: Sequence[Exclusion]
) -> dict[str, list[HeldOutModel]]:
    """One model per fold of each exclusion, on all organ × diagnosis classes. Finished runs are reused."""
    from slidebench.sweep.sweep import sweep

    assert choice.folder is not None
    shared = [
        *typed_overrides(_PASSED_ON),
        f"output_dir={quoted(output_dir)}",
        "dataset=custom",
        f"dataset.features={quoted(choice.folder.root)}",
        f"dataset.synthetic={cohort.synthetic}",
        f"aggregator={method.aggregator}",
        f"task.min_patients={min(MIN_PATIENTS, cohort.slides.groupby(['organ', 'label']).group.nunique().min())}",
        "purpose=retrieval",
        *([f"dataset.coords={quoted(choice.folder.coords)}"] if choice.folder.coords else []),
        *method.overrides,
    ]
    grids, names = [], []
    for exclusion in exclusions:
        try:
            split, slides = exclusion.split(cohort.slides, method.folds)
        except Unavailable:
            continue
        folds = split.partition(slides, split.seed)
        if any(slides.stratum[folds != fold].nunique() < 2 for fold in range(split.folds)):
            continue
        table = _table(output_dir, slides, exclusion)
        name = quoted(f"{cohort.name}-retrieval-{exclusion.name}")
        scheme = [
            f"split={'site' if exclusion.by_hospital else 'kfold'}",
            f"split.folds={split.folds}",
            f"fold=range({split.folds})",
        ]
        grids.append([*shared, f"dataset.table={quoted(table)}", f"dataset.name={name}", *scheme])
        names += [exclusion.name] * split.folds
    models: dict[str, list[HeldOutModel]] = {}
    for name, run in zip(names, sweep(output_dir, grids), strict=True):
        split_table = run.table("split")
        held_out = cohort.slides.group.isin(split_table.patient_id[split_table.role == "test"]).to_numpy()
        embed, checkpoint = functools.partial(embeddings, run), run.folder / "model.ckpt"
        model = HeldOutModel(run.metrics["digest"], held_out, embed, run.metrics["train_seconds"], checkpoint)
        models.setdefault(name, []).append(model)
    return models


def _table(output_dir: Path, slides: pd.DataFrame, exclusion: Exclusion) -> Path:
    columns = {"slide_id": slides.slide_id, "patient_id": slides.group, "diagnosis": slides.stratum}
    text = pd.DataFrame(columns | ({"site": slides.site} if exclusion.by_hospital else {})).to_csv(
        index=False
    )
    table = output_dir / "cache" / "plans" / f"retrieval-{digest(text)}.csv"
    write_text(table, text)
    return table


def embeddings(run: Run, bags: Bags) -> np.ndarray:
    """The run's slide vectors, cached."""
    name = digest(run.metrics["digest"], bags.digest())
    if (found := bags.cache.load("embeddings", name)) is not None:
        return found
    from slidebench.model import Model

    return bags.cache.save("embeddings", name, Model.load(run.folder / "model.ckpt").embed(bags))
