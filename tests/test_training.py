"""The training loop and the tasks' scores, against independent versions."""

import functools

import numpy as np
import pandas as pd
import plain_loop
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator

from mil.aggregators.abmil import ABMIL
from mil.aggregators.pooling import MeanPooling
from mil.precision import choose_precision
from mil.tasks.classification import Classification
from mil.tasks.regression import Regression
from mil.tasks.survival import Survival
from mil.training.data import Feed
from mil.training.fit import fit
from mil.training.recipe import Recipe
from slidebench.figures.predictions import roc_curve, survival_curve

CPU = torch.device("cpu")
SMALL = functools.partial(ABMIL, hidden=16, gate=8, dropout=0.25)


def test_training_equals_a_plain_loop(data):
    slides, bags, roles = data
    fitted = fit(MeanPooling, Classification(), Recipe(8, "32-true", seed=3), *data)
    torch.manual_seed(3)
    head = torch.nn.Linear(12, 2)
    torch.nn.init.zeros_(head.weight)
    optimizer = torch.optim.AdamW([{"params": [head.weight]}, {"params": [head.bias]}], weight_decay=0)
    train = np.flatnonzero(roles == "train")
    for epoch in range(8):
        rng = np.random.default_rng([3, epoch])
        rng.integers(2**63)
        for step, row in enumerate(train[rng.permutation(len(train))]):
            done = (epoch + step / len(train)) / 8
            for group in optimizer.param_groups:
                group["lr"] = (
                    2e-3 * done if done < 0.25 else plain_loop.cosine(5e-4, 1e-6, (done - 0.25) / 0.75)
                )
            optimizer.param_groups[0]["weight_decay"] = plain_loop.cosine(0.04, 0.4, done)
            optimizer.zero_grad()
            logits = head(torch.tensor(bags[row].features).mean(0))
            torch.nn.functional.cross_entropy(logits, torch.tensor(int(slides.label[row] == "B"))).backward()
            optimizer.step()
    torch.testing.assert_close(fitted.model.head.state_dict(), head.state_dict(), atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    "task", [Classification(class_weights=True), Survival(), Regression()], ids=lambda t: t.name
)
def test_held_out_labels_change_nothing_that_is_learned(task, data):
    slides, bags, roles = data
    slides = slides.assign(label=slides.time) if task.name == "regression" else slides
    first, state = fit(SMALL, task, Recipe(2), slides, bags, roles), task.state
    changed, test = slides.copy(), roles == "test"
    changed.loc[test, "time"] = 1000
    changed.loc[test, "label"] = 1000 if task.name == "regression" else "A"
    second = fit(SMALL, task, Recipe(2), changed, bags, roles)
    assert task.state == state
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


def test_a_cap_samples_the_whole_training_bag_and_spares_evaluation(data):
    _, bags, roles = data
    fitted = fit(SMALL, Classification(), Recipe(2, max_tiles=3), *data)
    whole = [
        fitted.model(fitted.model.bag(bags[row])).logits.softmax(0)[1].item()
        for row in np.flatnonzero(roles == "test")
    ]
    assert list(fitted.predictions.p_B) == pytest.approx(whole, abs=1e-6)
    feed, rng = Feed(bags, np.arange(len(bags)), fitted.model), np.random.default_rng(0)
    samples = [feed.capped(0, CPU, 3, rng).features for _ in range(60)]
    assert {len(sample) for sample in samples} == {3} and len(torch.cat(samples).unique(dim=0)) == len(
        bags[0]
    )


def test_patient_bags_give_a_patient_one_prediction(data):
    by_patient = fit(SMALL, Classification(), Recipe(1, bags="patient"), *data).predictions.groupby(
        "patient_id"
    )
    assert by_patient.size().max() == 2 and by_patient.p_A.nunique().max() == 1


def test_auto_never_emulates_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    for flags, work, expected in (
        ({}, 1e12, "32-true"),
        ({"avx512_bf16": True}, 1e12, "bf16-mixed"),
        ({"avx512_bf16": True}, 1e3, "32-true"),
    ):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda flags=flags: flags)
        assert choose_precision("auto", CPU, work) == expected


@given(st.integers(0, 999), st.integers(2, 5), st.sampled_from([1, 20]))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_classification_scores_match_scikit_learn(seed, classes, confidence):
    rng, task = np.random.default_rng(seed), Classification()
    task.state = {"classes": list("ABCDE"[:classes])}
    present = task.state["classes"][: max(2, classes - seed % 2)]  # sometimes one is absent
    slides = pd.DataFrame(
        {"slide_id": range(40), "patient_id": rng.integers(25, size=40), "label": (present * 20)[:40]}
    )
    rows = task.predictions(
        slides, task.estimates(torch.tensor(rng.normal(size=(40, classes)).round(1) * confidence))
    )
    columns, found = [f"p_{name}" for name in task.state["classes"]], task.scores(rows)
    for prefix, own in (
        ("", rows),
        ("patient_", rows.groupby(["patient_id", "label"], as_index=False)[columns].mean()),
    ):
        predicted = own[columns].idxmax(axis=1).str[2:]
        areas = [
            metrics.roc_auc_score(own.label == name, own[f"p_{name}"])
            for name in (present if classes > 2 else "B")
        ]
        assert found[f"{prefix}auroc"] == pytest.approx(np.mean(areas), abs=1e-6)
        assert found[f"{prefix}balanced_accuracy"] == pytest.approx(
            metrics.balanced_accuracy_score(own.label, predicted), abs=1e-6
        )
        assert found[f"{prefix}macro_f1"] == pytest.approx(
            metrics.f1_score(own.label, predicted, labels=present, average="macro"), abs=1e-6
        )
    assert task.scores(rows[rows.label == "A"])["auroc"] is None
    curve = roc_curve((rows.label == "A").to_numpy(), rows.p_A.to_numpy())
    assert np.allclose(curve, metrics.roc_curve(rows.label == "A", rows.p_A, drop_intermediate=False)[:2])


@given(st.integers(0, 999))
def test_survival_matches_scikit_survival(seed):
    rng = np.random.default_rng(seed)
    time, event, risk = rng.integers(1, 12, 40), rng.random(40) < 0.6, rng.integers(8, size=(2, 40))
    slides = pd.DataFrame(
        {"patient_id": [*range(40)] * 2, "time": [*time] * 2, "event": [*event] * 2, "risk": risk.ravel()}
    )
    assert Survival().scores(slides)["c_index"] == pytest.approx(
        concordance_index_censored(event, time, risk.mean(0))[0]
    )
    assert np.allclose(np.array(survival_curve(time, event))[:, 1:], kaplan_meier_estimator(event, time))


def test_the_hazard_loss_is_the_likelihood():
    task, hazards = Survival(3), torch.tensor([0.2, 0.3, 0.6], dtype=torch.float64)
    task.state = {"edges": [0, 10, 20, 30], "baseline": [-1.0] * 3}
    objectives = task.objectives(pd.DataFrame({"time": [15, 17, 12, 99], "event": [1, 0, 0, 1]}))
    chances = [(-objective.loss(hazards.logit() + 1)).exp().item() for objective in objectives]
    assert chances == pytest.approx([0.8 * 0.3, 0.8 * 0.7, 0.8, 0.8 * 0.7 * 0.6])


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_regression_scores_match_scikit_learn(scale):
    true, noise = np.random.default_rng(0).normal(size=(2, 30)) * scale
    expected = {
        "r2": metrics.r2_score(true, true + noise),
        "mae": metrics.mean_absolute_error(true, true + noise),
    }
    assert Regression().scores(pd.DataFrame({"label": true, "predicted": true + noise})) == pytest.approx(
        expected
    )
