"""`evaluate`'s retrieval against a plain version of the protocol."""

import shutil
from collections import Counter

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import (
    OWN,
    SHARED,
    TCGA,
    evaluate,
    fails,
    finished,
    make_cohort,
    no_figures,
    real_data,
    succeeds,
    write_h5,
)
from scipy import stats
from sklearn.metrics import f1_score
from statsmodels.stats.multitest import multipletests
from test_barcodes import definition

from retrieval.yottixel import method as yottixel

LEARNED = [
    "launcher=serial",
    "trainer.max_epochs=4",
    "optimizer.lr=0.02",
    "methods.abmil.overrides=['aggregator.hidden=16','aggregator.gate=8']",
]


def report(folder, name):
    return pd.read_csv(folder / f"multirun/report/{name}.csv")


def plain_scores(slides, distance, exclude, k):
    """Macro-F1 by slide and by patient, for one organ."""
    rows, label = [], dict(zip(slides.slide_id, slides.diagnosis))
    for query in slides.itertuples():
        allowed = slides[
            (slides.patient_id != query.patient_id) & ((slides.site != query.site) | (exclude == "patient"))
        ]
        nearest = sorted((distance(query.slide_id, other), other) for other in allowed.slide_id)[:k]
        guess = Counter(label[other] for _, other in nearest).most_common(1)[0][0]
        rows.append((query.patient_id, query.diagnosis, guess, nearest[0][0], query.slide_id))
    by_slide = pd.DataFrame(rows, columns=["patient", "true", "guess", "closest", "slide"]).sort_values(
        ["closest", "slide"]
    )
    by_patient = (
        by_slide.groupby(["patient", "true"])
        .guess.agg(lambda own: Counter(own).most_common(1)[0][0])
        .reset_index()
    )
    return {
        unit: f1_score(own.true, own.guess, average="macro")
        for unit, own in (("slide", by_slide), ("patient", by_patient))
    }


def small_blocks():
    no_figures()
    yottixel.BLOCK_BYTES = 600


def test_scores_and_tests_match_a_plain_version(tmp_path):
    slides = make_cohort(tmp_path, 63, signal=0.3, labels="ABC")
    slides["organ"] = [
        f"organ{int(patient[-3:]) // 12}" for patient in slides.patient_id
    ]  # the last has 3 patients
    slides.to_csv(tmp_path / "slides.csv", index=False)
    x = {name: h5py.File(tmp_path / f"features/{name}.h5")["features"][()] for name in slides.slide_id}
    for name in slides.slide_id:
        write_h5(tmp_path / f"features/titan/{name}.h5", features=x[name][0])
    measures = {
        "mean": lambda a, b: np.linalg.norm(x[a].mean(0) - x[b].mean(0)),
        "max": lambda a, b: np.linalg.norm(x[a].max(0) - x[b].max(0)),
        "titan": lambda a, b: np.linalg.norm(x[a][0] - x[b][0]),
        "yottixel_100": lambda a, b: definition(x[a], x[b]),
    }
    text = succeeds(
        tmp_path, "evaluate", "logger=none", *OWN, f"methods=[{','.join(measures)}]", before=small_blocks
    )
    assert "fewer than 4 patients (organ5 A" in text
    scores = report(tmp_path, "retrieval").query("exclude != 'control'")
    assert len(scores) == 4 * 5 * 2 * 2 * 2
    for (method, organ, exclude, k), own in scores.groupby(["method", "organ", "exclude", "k"]):
        expected = plain_scores(slides[slides.organ == organ], measures[method], exclude, k)
        assert dict(zip(own.unit, own.macro_f1)) == pytest.approx(expected)
    table = scores.query("exclude == 'site' and unit == 'patient' and k == 3").pivot(
        index="organ", columns="method", values="macro_f1"
    )
    tests = report(tmp_path, "retrieval_tests").query("exclude == 'site' and unit == 'patient' and k == 3")
    p = [stats.ttest_rel(table[method], table.titan).pvalue for method in tests.method]
    assert list(tests.p) == pytest.approx(p) and list(tests.p_holm) == pytest.approx(
        list(multipletests(p, method="holm")[1])
    )


@real_data
def test_the_expected_tcga_scores(tmp_path):
    evaluate(tmp_path, *TCGA, "methods=[mean,yottixel_100,cross_site]")
    expected, found = pd.read_csv(SHARED / "tcga/expected_retrieval.csv"), report(tmp_path, "retrieval")
    both = expected.merge(found, on=["method", "organ", "exclude", "unit", "k"])
    assert len(both) == len(expected) > 0 and (both.macro_f1_x - both.macro_f1_y).abs().max() < 1e-4
    across = found.query("exclude == 'site' and unit == 'patient'").groupby("method").macro_f1.mean()
    assert across["cross_site"] > across["mean"] + 0.1


@pytest.mark.parametrize("signal", [0, 1.5])
def test_every_method_is_at_chance_only_without_signal(signal, tmp_path):
    make_cohort(tmp_path, 160, signal, width=40)
    text = evaluate(tmp_path, *OWN, "experiment=retrieval_study", *LEARNED)
    scores = (
        report(tmp_path, "retrieval")
        .query("unit == 'patient'")
        .groupby(["method", "exclude"])
        .macro_f1.mean()
    )
    assert len(scores) == 11 * 3 and "did not run titan" in text
    if signal:
        assert scores[["mean", "abmil", "cross_site", "fusion", "per_organ"]].min() > 0.9
    else:
        assert scores.between(0.3, 0.6).all(), scores
    runs = finished(tmp_path)
    assert len(runs) == 9 and {run["purpose"] for run in runs} == {"retrieval"}
    sites = pd.read_csv(tmp_path / "slides.csv").set_index("slide_id").site
    for run in (run for run in runs if run["dataset"].endswith("-site")):
        split = pd.read_csv(run["folder"] / "split.csv")
        assert split.groupby(split.slide_id.map(sites)).role.nunique().max() == 1


def test_a_score_that_is_only_the_hospital_is_called_so(tmp_path):
    slides = make_cohort(tmp_path, 80, signal=0, by_site=3)
    slides.assign(diagnosis=slides.site.str[-1].astype(int) % 2).to_csv(tmp_path / "slides.csv", index=False)
    assert "The score is the hospital, not morphology" in evaluate(tmp_path, *OWN, "methods=[mean]")
    scores = report(tmp_path, "retrieval").groupby("exclude").macro_f1.mean()
    assert scores["patient"] > 0.95 and scores["site"] <= 0.5 and scores["control"] > 0.9


def test_methods_share_slides_and_are_cached_one_by_one(cohort, tmp_path):
    for row, name in enumerate(cohort.slide_id[1:]):
        write_h5(tmp_path / f"elsewhere/{name}.h5", features=np.array([row, 0.0]))
    shutil.copytree(tmp_path / "features", tmp_path / "other")
    both = [*OWN, "methods.prism.features=elsewhere"]
    assert "slide000-0" in evaluate(tmp_path, *both, "methods=[mean,prism]")
    assert list(report(tmp_path, "dropped").slide_id) == ["slide000-0"]
    assert report(tmp_path, "neighbours").groupby("method")["query"].nunique().tolist() == [29, 29]
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("neighbours/*.npy")}
    evaluate(tmp_path, *both, "methods=[mean,prism,max]", "methods.max.features=other")
    now = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("neighbours/*.npy")}
    assert cached.items() <= now.items() and len(now) == len(cached) * 3 / 2
    assert list(report(tmp_path, "retrieval_methods").encoder) == ["features", "virchow", "other"]
    assert "titan" in fails(tmp_path, "evaluate", *OWN, "methods=[titan]")


def test_slow_methods_are_listed_with_their_command(cohort, tmp_path):
    text = evaluate(tmp_path, *OWN, "max_seconds=0")
    assert "did not run yottixel_100: it would take about" in text and "'methods=[mean,yottixel_100]'" in text


def test_the_same_features_under_two_patients_never_retrieve_each_other(cohort, tmp_path):
    shutil.copy(tmp_path / "features/slide003-0.h5", tmp_path / "features/slide005-0.h5")
    evaluate(tmp_path, *OWN, "methods=[mean]")
    assert report(tmp_path, "neighbours").distance.min() > 0
