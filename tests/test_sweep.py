"""`train`, and the comparison of its runs by `evaluate`."""

import html
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import OWN, QUICK, ROOT, evaluate, fails, finished, make_cohort, predictions, succeeds, write_h5
from scipy import stats
from sklearn.metrics import roc_auc_score

TRAIN = ["train", "-m", *OWN, *QUICK]
SMALL = ["aggregator=abmil", "aggregator.hidden=16", "aggregator.gate=8"]


def report(folder, name):
    return pd.read_csv(folder / f"multirun/report/{name}.csv")


def test_a_sweep_through_the_script_and_its_workers(tmp_path):
    make_cohort(tmp_path, signal=0.2)  # weak, so that scores differ
    grid = [
        "-m",
        *OWN,
        "logger=none",
        "trainer.max_epochs=2",
        "aggregator=abmil,mean",
        "fold=range(3)",
        "seed=0,2024",
    ]
    subprocess.run([sys.executable, ROOT / "train.py", *grid], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["features", "multirun", "slides.csv"]
    runs = pd.DataFrame(finished(tmp_path))
    assert len(runs) == 12 and len(set(predictions(tmp_path).values())) == 12  # seed 0 is a seed
    for run in runs.itertuples():
        rows, split = (pd.read_csv(run.folder / f"{name}.csv") for name in ("predictions", "split"))
        assert list(rows) == ["slide_id", "patient_id", "label", "predicted", "p_A", "p_B"]
        assert run.auroc == pytest.approx(roc_auc_score(rows.label == "B", rows.p_B))
        assert split.groupby("patient_id").role.nunique().max() == 1
        assert list(split.slide_id[split.role == "test"]) == list(rows.slide_id)
        assert list(pd.read_csv(run.folder / "history.csv")) == [
            "epoch",
            "train_loss",
            "lr",
            "weight_decay",
            "auroc",
        ]
        assert torch.load(run.folder / "model.ckpt", weights_only=True)["state_dict"]
    assert (runs.groupby("fold").split_digest.nunique() == 1).all()
    assert "12 finished already, 0 to train" in succeeds(tmp_path, "train", *grid)

    succeeds(tmp_path, *TRAIN, "fold=1", "output_dir=alone")
    assert predictions(tmp_path / "alone").items() < predictions(tmp_path / "multirun").items()

    evaluate(tmp_path, "methods=[]")
    folds = runs.pivot_table("auroc", "fold", "aggregator")
    test = report(tmp_path, "aggregator_tests").iloc[0]
    assert test.p_paired == pytest.approx(
        stats.ttest_rel(folds["mean"], folds.abmil, alternative="greater").pvalue
    )
    differences = folds["mean"] - folds.abmil
    assert test.p_corrected == pytest.approx(
        stats.t.sf(differences.mean() / (differences.var() * (1 / 3 + 4 / 20)) ** 0.5, 2)
    )
    assert list(report(tmp_path, "aggregators")["mean"]) == pytest.approx(list(folds.mean()))


def spoil_table(folder, change):
    change(pd.read_csv(folder / "slides.csv")).to_csv(folder / "slides.csv", index=False)


MISTAKES = {
    "no column 'diagnosis'": lambda folder: spoil_table(
        folder, lambda table: table.drop(columns="diagnosis")
    ),
    "single class": lambda folder: spoil_table(folder, lambda table: table.assign(diagnosis="A")),
    "dataset.classes={C:null}": lambda folder: spoil_table(
        folder, lambda t: t.assign(diagnosis=["C", "C", *t.diagnosis[2:]])
    ),
    "slide003-0.h5 cannot be read": lambda folder: (folder / "features/slide003-0.h5").write_text("oops"),
    "slide003-0.h5 has non-finite": lambda folder: write_h5(
        folder / "features/slide003-0.h5", features=np.full((3, 12), np.nan)
    ),
    "slide003-0.h5: 5": lambda folder: write_h5(folder / "features/slide003-0.h5", features=np.ones((3, 5))),
    "gtp needs tile coordinates": lambda folder: write_h5(
        folder / "features/slide003-0.h5", features=np.ones((3, 12))
    ),
}


@pytest.mark.parametrize("mention", MISTAKES)
def test_mistakes_are_named_before_any_training(mention, cohort, tmp_path):
    MISTAKES[mention](tmp_path)
    assert mention in fails(tmp_path, *TRAIN, "aggregator=mean,gtp")
    assert not (tmp_path / "multirun/runs").exists()


@pytest.mark.parametrize(
    ("word", "mention"),
    [
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs"),
        ("aggregator=abml", "Choose from: abmil"),
        ("dataset.table=données (1).csv", "\"dataset.table='données (1).csv'\""),
        ("trainer.precision=8", "must be one of auto"),
        ("fold=-1", "whole number"),
        ("aggregator.hidden=wide", "hidden=wide"),
    ],
)
def test_mistyped_settings(word, mention, cohort, tmp_path):
    assert mention in fails(tmp_path, *TRAIN, word)


def test_help_lists_a_commands_own_choices_and_writes_nothing(tmp_path):
    (tmp_path / "conf/aggregator").mkdir(parents=True)
    (tmp_path / "conf/aggregator/mine.yaml").write_text("name: mine")
    train = succeeds(tmp_path, "train", "--config-dir", "conf", "aggregator=abmil_fc", "--help")
    assert "mean, mine, patchgcn" in train and "name: abmil_fc" in train and "methods:" not in train
    assert "methods: abmil, cross_site" in succeeds(tmp_path, "evaluate", "-h")
    assert [path.name for path in tmp_path.iterdir()] == ["conf"]


def test_help_and_typing_errors_import_nothing_heavy(tmp_path):
    for words in (["--help"], ["train", "--help"], ["evaluate", "metods=[]"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "slidebench", *words],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "slidebench.cli" in imported and not imported & {
            "torch",
            "pandas",
            "lightning",
            "wandb",
            "ray",
        }


def test_changed_inputs_are_new_runs_and_moved_ones_are_not(cohort, tmp_path):
    grid = [*TRAIN, "aggregator=mean", "fold=0,1"]
    succeeds(tmp_path, *grid)
    first = predictions(tmp_path)
    shutil.copytree(tmp_path / "features", tmp_path / "moved")
    cohort[::-1].to_csv(tmp_path / "copy.csv", index=False)
    assert "0 to train" in succeeds(tmp_path, *grid, "dataset.features=moved", "dataset.table=copy.csv")
    spoil_table(tmp_path, lambda table: table.assign(diagnosis=["B", "B", *table.diagnosis[2:]]))
    assert "2 to train" in succeeds(tmp_path, *grid)
    write_h5(tmp_path / "features/slide003-0.h5", features=np.ones((3, 12)))
    assert "2 to train" in succeeds(tmp_path, *grid)
    assert first.items() < predictions(tmp_path).items()
    assert "kept apart" in evaluate(tmp_path, "methods=[]")
    assert list(report(tmp_path, "aggregators").runs) == [2, 2, 2]


def test_the_tuning_winner_is_carried_over_and_marked(cohort, tmp_path):
    tune = [*TRAIN, "aggregator=mean", "optimizer.final_weight_decay=0.4", "optimizer.final_lr=0"]
    assert "experiment=tune" in fails(tmp_path, *tune, "tuned=true")
    succeeds(tmp_path, *tune, "experiment=tune", "optimizer.lr=0,0.1")
    assert [run["fold"] for run in finished(tmp_path)] == ["tune"] * 2
    best = max(finished(tmp_path), key=lambda run: run["auroc"])
    succeeds(tmp_path, *tune, "tuned=true", "fold=0,1")
    succeeds(tmp_path, *TRAIN, *SMALL, "fold=0,1")
    assert "optimistic" in evaluate(tmp_path, "methods=[]")
    rows = report(tmp_path, "aggregators").set_index("aggregator")
    assert (
        rows.setting["mean"] == f"tuned {best['setting']}"
        and "lr=0.1" in best["setting"]
        and rows.runs["mean"] == 2
    )
    assert report(tmp_path, "aggregator_tests").empty  # the baseline was not tuned


def test_the_study_preset_runs_every_aggregator_that_the_features_allow(tmp_path):
    for name in make_cohort(tmp_path, 10).slide_id:
        write_h5(
            tmp_path / f"features/{name}.h5",
            features=np.random.default_rng(list(name.encode())).random((5, 16)),
        )
    text = succeeds(
        tmp_path, *TRAIN, "experiment=aggregation_study", "fold=0", "seed=0", "trainer.max_epochs=1"
    )
    assert "Skipped: gtp" in text and "Skipped: patchgcn" in text and len(finished(tmp_path)) == 11


def test_uneven_sweeps_encoders_ranks_and_the_missing_baseline(tmp_path):
    make_cohort(tmp_path, 40, signal=2)
    make_cohort(tmp_path / "noise", 40, signal=0, seed=1)
    (tmp_path / "noise/features").rename(tmp_path / "random")
    grid = [*TRAIN, "optimizer.lr=0.05", "aggregator=mean,max"]
    succeeds(tmp_path, *grid, "dataset.features=features,random", "fold=range(4)")
    succeeds(tmp_path, *grid, "dataset.where={site:[site0,site1]}", "fold=range(2)")
    next((tmp_path / "multirun/runs/slides/random/max").rglob("metrics.json")).unlink()
    text = evaluate(tmp_path, "methods=[]")
    assert (
        "is uneven" in text
        and "Unfinished or failed, and left out: 1 run" in text
        and "Across 2 datasets" in text
    )
    tests = report(tmp_path, "encoder_tests").query("encoder == 'features'").set_index("aggregator")
    assert tests.folds.to_dict() == {"max": 3, "mean": 4} and (tests.mean_difference > 0.1).all()
    command = html.unescape(
        (tmp_path / "multirun/report/index.html").read_text().split("<pre>")[1].split("</pre>")[0]
    )
    succeeds(tmp_path, *shlex.split(command)[1:], "launcher=serial", "logger=none")
    evaluate(tmp_path, "methods=[]")
    assert len(report(tmp_path, "aggregator_tests").query("folds > 1")) == 2


def test_other_splits_and_tasks_reach_the_report(cohort, tmp_path):
    grid = [*TRAIN, *SMALL, "optimizer.lr=0.02", "trainer.max_epochs=6", "fold=0,1"]
    succeeds(tmp_path, *grid, "task=survival", "split=kfold", "split.folds=2")
    spoil_table(tmp_path, lambda table: table.assign(age=table.age.mask(table.index == 5)))
    assert "Dropped 1 slide with no age" in succeeds(
        tmp_path, *grid, "task=regression", "dataset.label=age", "split=site", "split.folds=2"
    )
    succeeds(tmp_path, "evaluate", "logger=none", "methods=[]")
    scores = report(tmp_path, "aggregators").set_index("metric")["mean"]
    assert scores["c_index"] > 0.65 and scores["r2"] > 0.5
    assert {file.name.split("-")[0] for file in (tmp_path / "multirun/report/figures").iterdir()} >= {
        "survival",
        "scatter",
    }


def test_every_aggregator_trains_on_every_task_with_patient_bags(tmp_path):
    make_cohort(tmp_path, 12, width=16)
    grid = [
        "experiment=aggregation_study",
        "fold=0",
        "seed=0",
        "trainer.max_epochs=1",
        "trainer.bags=patient",
    ]
    succeeds(tmp_path, *TRAIN, *grid, "task=survival,regression", "dataset.label=age")
    assert len(finished(tmp_path)) == 26
