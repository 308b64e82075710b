"""Kills, rivals, full disks and other bad days."""

import functools
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import (
    OWN,
    QUICK,
    Command,
    evaluate,
    fails,
    finished,
    make_cohort,
    predictions,
    succeeds,
    write_h5,
)

TRAIN = ["train", *OWN, *QUICK]
SWEEP = [*TRAIN, "aggregator=abmil_fc", "aggregator.hidden=128", "aggregator.gate=8", "fold=0,1"]
SWEEP += ["trainer.max_epochs=3", "trainer.checkpoint_seconds=0"]


def stop_at_write(number, how):
    """Send this process a signal just before its `number`th opening or renaming of an output file."""
    left = number

    def hook(event, arguments):
        nonlocal left
        name = str(arguments[0]) if event in ("open", "os.rename") else ""
        if name.endswith(".partial") and (left := left - 1) == 0:
            os.kill(os.getpid(), how)

    sys.addaudithook(hook)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    make_cohort(folder, 12)
    succeeds(folder, *SWEEP)
    return folder


# The first four fall within the packing of the store.
@pytest.mark.parametrize(
    "point", [1, 2, 3, 5, *np.random.default_rng(0).choice(range(7, 78), 17, replace=False).tolist()]
)
def test_a_killed_sweep_ends_as_an_uninterrupted_one(point, uninterrupted, tmp_path):
    how = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT)[point % 4]
    sweep = [*SWEEP, f"output_dir={tmp_path}"]
    stopped = Command(uninterrupted, *sweep, before=functools.partial(stop_at_write, point, how)).wait()
    assert stopped.code in (-how, 128 + how)
    kept = {run["digest"]: run["finished"] for run in finished(tmp_path)}
    succeeds(uninterrupted, *sweep)
    assert predictions(tmp_path) == predictions(uninterrupted / "multirun")
    assert kept.items() <= {run["digest"]: run["finished"] for run in finished(tmp_path)}.items()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def forbid_the_first_epoch():
    from mil.training.module import MILModule

    epoch = MILModule.epoch
    MILModule.epoch = lambda self: epoch(self) if self.history else sys.exit("It started again.")


def test_ctrl_c_leaves_no_worker_and_the_runs_continue_from_their_epoch(cohort, tmp_path):
    long = [
        "train",
        *OWN,
        "logger=none",
        "aggregator=mean",
        "fold=0,1",
        "trainer.max_epochs=150",
        "trainer.checkpoint_seconds=0",
    ]
    process = subprocess.Popen(
        [sys.executable, "-m", "slidebench", *long, "hydra.launcher.n_jobs=2"],
        cwd=tmp_path,
        start_new_session=True,
    )
    wait_for(lambda: list(tmp_path.rglob("resume.ckpt")))
    workers = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGSTOP)
    saved = next(tmp_path.rglob("resume.ckpt")).parent.name.split("-")[1]
    assert " 0 running" not in succeeds(tmp_path, "status")
    assert "in use" in fails(tmp_path, "cache", "clear=true")
    os.killpg(process.pid, signal.SIGINT)
    os.killpg(process.pid, signal.SIGCONT)
    assert process.wait() == 130 and len(workers) >= 2
    wait_for(lambda: all(not worker.is_running() or worker.status() == "zombie" for worker in workers))
    assert "0 finished, 0 running, 2 waiting" in succeeds(tmp_path, "status")
    succeeds(tmp_path, *long, "launcher=serial", f"fold={saved}", before=forbid_the_first_epoch)
    assert len(pd.read_csv(finished(tmp_path)[0]["folder"] / "history.csv")) == 150


def test_two_sweeps_share_a_folder_without_repeating_a_run(uninterrupted, tmp_path):
    rivals = [Command(uninterrupted, *SWEEP, "logger=wandb", f"output_dir={tmp_path}") for _ in range(2)]
    assert [rival.wait().code for rival in rivals] == [0, 0]
    assert predictions(tmp_path) == predictions(uninterrupted / "multirun")
    assert len(list(tmp_path.glob("wandb/offline-run-*"))) == 2  # one for each training that happened


def limit_file_size(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_disk_that_takes_no_more(cohort, tmp_path):
    assert "Free some space" in fails(tmp_path, *TRAIN, before=functools.partial(limit_file_size, 5000))
    text = fails(tmp_path, *TRAIN, "aggregator=abmil,mean", before=functools.partial(limit_file_size, 10**6))
    assert "model.ckpt" in text and "Free some space" in text
    assert [run["aggregator"] for run in finished(tmp_path)] == ["mean"] and not list(
        tmp_path.rglob("*.partial")
    )
    assert "1 to train" in succeeds(tmp_path, *TRAIN, "aggregator=abmil,mean")


def test_inputs_are_never_written_to(cohort, tmp_path):
    def state():
        return {
            path: path.stat().st_mtime_ns
            for path in [*tmp_path.glob("features/*"), tmp_path / "features", tmp_path / "slides.csv"]
        }

    for path in (before := state()):
        path.chmod(0o555)
    succeeds(tmp_path, *TRAIN, "aggregator=patchgcn")
    evaluate(tmp_path)
    assert state() == before
    (tmp_path / "features").chmod(0o755)
    assert "another output_dir" in fails(tmp_path, *TRAIN, "output_dir=slides.csv/out")


def test_a_non_finite_loss_fails_one_run_and_status_says_why(cohort, tmp_path):
    assert "non-finite" in fails(tmp_path, *TRAIN, "optimizer.lr=1e30,1e-3")
    text = succeeds(tmp_path, "status")
    assert "1 finished, 0 running, 0 waiting, 1 failed" in text and "Lower optimizer.lr" in text


GREEDY = """
import os, torch
from mil.aggregators.pooling import MeanPooling

class Greedy(MeanPooling):
    def __init__(self, width, outputs, killed):
        super().__init__(width, outputs)
        self.killed = killed

    def forward(self, bag, objective=None):
        os.kill(os.getpid(), 9) if self.killed else torch.empty(2**50)
"""


def test_jobs_out_of_memory_do_not_stop_the_others(cohort, tmp_path):
    (tmp_path / "mine/aggregator").mkdir(parents=True)
    (tmp_path / "mine/greedy.py").write_text(GREEDY)
    for name, killed in (("refused", False), ("killed", True)):
        (tmp_path / f"mine/aggregator/{name}.yaml").write_text(f"_target_: greedy.Greedy\nkilled: {killed}")
    text = fails(
        tmp_path,
        "train",
        "--config-dir",
        "mine",
        *OWN,
        "logger=none",
        "trainer.max_epochs=1",
        "aggregator=refused,killed,mean",
    )
    assert (
        "Out of memory" in text
        and "killed, most likely for lack of memory" in text
        and "2 of 3 runs failed" in text
    )
    assert [run["aggregator"] for run in finished(tmp_path)] == ["mean"]


def limit_memory(extra):
    used = psutil.Process().memory_info().data
    resource.setrlimit(resource.RLIMIT_DATA, (used + extra,) * 2)


def test_a_cohort_several_times_a_memory_cap_trains_under_it(tmp_path):
    features = np.random.default_rng(0).standard_normal((2000, 1024), np.float32)
    for number, name in enumerate(make_cohort(tmp_path, 80).slide_id):  # 100 slides of 8 MB
        write_h5(tmp_path / f"features/{name}.h5", features=features + number)
    grid = ["aggregator.hidden=8", "aggregator.gate=8", "trainer.max_epochs=1", "trainer.threads=1"]
    succeeds(tmp_path, *TRAIN, *grid, before=functools.partial(limit_memory, 200 * 2**20))
    assert finished(tmp_path)[0]["train_patients"] == 64
    for file in [*tmp_path.rglob("*.h5"), *tmp_path.rglob("*.bin")]:
        file.unlink()


def test_distances_are_never_stale_and_the_cache_can_go(cohort, tmp_path):
    def distances():
        evaluate(tmp_path, *OWN, "methods=[mean,yottixel_100]")
        rows = pd.read_csv(tmp_path / "multirun/report/neighbours.csv")
        return rows.query("query == 'slide003-0' and rank == 1 and exclude == 'patient'").distance.to_numpy()

    before = distances()
    write_h5(tmp_path / "features/slide003-0.h5", features=100.0 * np.arange(12)[None])
    after = distances()
    succeeds(tmp_path, *TRAIN, "aggregator=mean")
    assert (before != after).all()
    assert "store" in succeeds(tmp_path, "cache", "clear=true") and not list(tmp_path.rglob("*.npy"))
    assert (distances() == after).all() and "0 to train" in succeeds(tmp_path, *TRAIN, "aggregator=mean")
