"""`slidebench check`: what a cohort holds and what is wrong with it, by the validation that `train` runs."""

import numpy as np
import pandas as pd

from mil.errors import InputError, count, listing
from mil.tasks.base import Task
from retrieval.corpus import searchable
from slidebench.config import Config, build, path
from slidebench.console import say
from slidebench.inputs import Data, Inputs
from slidebench.report.words import titled
from slidebench.stats.hospitals import hospital_auroc


def main(config: Config) -> None:
    inputs = Inputs(path(config["output_dir"], "output_dir", "multirun"))
    task = build(config["task"], Task)  # type: ignore[type-abstract]
    listed = task.parse(inputs.cohort(config["dataset"], task.columns))
    data = inputs.data(listed, config["dataset"], config["encoder"]["name"])
    cohort, slides = data.cohort, data.cohort.slides
    classes = "label" in slides and slides.label.dtype != float
    say(
        f"{titled(cohort.name, cohort.synthetic)}: {count(len(slides), 'slide')} of"
        f" {count(slides.patient_id.nunique(), 'patient')}"
    )
    for column, title, shown in (
        ("label", "Classes", classes),
        ("organ", "Organs", True),
        ("site", "Hospitals", True),
    ):
        if shown and column in slides:
            patients = slides.groupby(column).patient_id.nunique().sort_values(ascending=False, kind="stable")
            say(
                f"{title} ({len(patients)}), with patients:"
                f" {listing((f'{name} {n:,}' for name, n in patients.items()), 12 if column == 'site' else 100)}"
            )
    if "event" in slides:
        patients = slides.drop_duplicates("patient_id")
        say(
            f"Events: {patients.event.sum():,} of {len(patients):,} patients; median time"
            f" {patients.time.median():g}"
        )
    _features(data)
    for note in cohort.notes or ["Nothing was dropped, and no two patients share a feature file."]:
        say(note)
    if classes:
        _hospitals(slides)
    try:
        task.strata(cohort)
    except InputError as error:
        if not classes or not len(searchable(cohort)):
            raise
        say(f"Ready for retrieval, but not for training: {error}")
    else:
        say("Ready to train.")


def _features(data: Data) -> None:
    sizes, entries = data.bags.sizes(), data.bags.entries
    say(
        f"Tiles: {sizes.sum():,} of width {data.bags.width} from {data.encoder}; per slide {sizes.min():,} to"
        f" {sizes.max():,}, median {np.median(sizes):,.0f}"
    )
    say(
        f"Slides with coordinates: {sum(e.has_coords for e in entries):,}; with colours:"
        f" {sum(e.has_colors for e in entries):,}"
    )


def _hospitals(slides: pd.DataFrame) -> None:
    if "site" not in slides or slides.site.nunique() < 2:
        say("The hospital check needs two or more hospitals in the column dataset.site.")
        return
    several = "organ" in slides and slides.organ.nunique() > 1
    for organ, own in slides.groupby("organ") if several else [("", slides)]:
        if (auroc := hospital_auroc(own)) is not None:
            advice = " A model can score by recognising the hospital; compare with split=site." * (
                auroc > 0.65
            )
            say(
                f"The hospital alone predicts the label{f' in {organ}' * several} with an AUROC of"
                f" {auroc:.2f} (chance is 0.50).{advice}"
            )
