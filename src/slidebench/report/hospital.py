"""The hospital check: is a retrieval score morphology, or the hospital?"""

from functools import partial

import pandas as pd

from mil.errors import listing
from slidebench.figures import retrieval as figures
from slidebench.report.page import Report
from slidebench.study.study import Study

_NOTABLE = 0.03  # in macro-F1


def add(report: Report, study: Study, name: str, position: int) -> pd.DataFrame | None:
    """Returns the check's table, if there is one."""
    slides, results = study.cohort.slides, study.results
    if "site" not in slides or slides.site.nunique() < 2:
        cause = (
            "all slides come from one hospital"
            if "site" in slides
            else "the table has no hospital column (dataset.site)"
        )
        report.find(f"The hospital check is not available for {name}: {cause}.", caution=True)
        return None
    scores = results.scores.query("unit == 'patient' and k == 1")
    check = results.same_hospital().join(scores.pivot_table("macro_f1", "method", "exclude"), on="method")
    check = check.reindex(columns=["method", "patient", "control", "site", "same_hospital", "chance"])
    chance = float((1 / slides.groupby("organ").label.nunique()).mean())
    row = check.set_index("method").loc[study.baseline]
    row = (
        row
        if row.notna().all()
        else check.dropna().set_index("method").iloc[0]
        if len(check.dropna())
        else None
    )
    if row is not None:
        report.find(sentence(name, row, chance), caution=row.patient - row.site > _NOTABLE)
    section = report.section(f"Hospital check on {name}", position)
    if tied := results.single_hospital_diagnoses():
        report.find(
            f"In {name}, all slides of {listing(tied)} come from one hospital each, so diagnosis and hospital"
            " cannot be separated for them.",
            caution=True,
        )
    stranded = (
        results.scores.query("unit == 'slide' and k == 1 and exclude == 'site'")
        .groupby("method")
        .no_candidate.sum()
        .max()
    )
    if stranded > 0:
        report.find(
            f"In {name}, {stranded:,.0f} slides have no candidate in another hospital, and count as wrong"
            " there.",
            caution=True,
        )
    section.text(
        "Scanners and stains make slides of one hospital look alike. “Site” bars every candidate from the"
        " query's hospital. “Control” bars as many after shuffling hospitals within each diagnosis, so its"
        " gap to “site” is the hospital's own effect."
    )
    caption = (
        "Top-1 macro-F1 by patient, averaged over organs, and the share of nearest neighbours from the"
        " query's hospital."
    )
    report.figure(
        section,
        f"hospital/{study.cohort.name}",
        f"Hospital check on {name}",
        caption,
        partial(figures.hospital, check, chance),
    )
    section.table(check, caption)
    return check


def sentence(name: str, row: pd.Series, chance: float) -> str:
    if row.site <= chance + _NOTABLE < row.patient - _NOTABLE:
        reading = "The score is the hospital, not morphology: across hospitals it is no better than chance"
    elif row.control - row.site > _NOTABLE:
        reading = "Part of the score is the hospital, not morphology"
    elif row.patient - row.site > _NOTABLE:
        reading = "The score falls across hospitals, but a smaller gallery explains as much"
    else:
        reading = "The score holds across hospitals"
    return (
        f"{reading}. On {name}, {row.same_hospital:.0%} of {row.name}'s nearest neighbours come from the"
        f" query's own hospital, against {row.chance:.0%} by chance. Its top-1 macro-F1 is {row.patient:.3f}"
        f" with them and {row.site:.3f} without (control {row.control:.3f}, chance {chance:.3f})."
    )
