"""The GPU's fast path against its plain one. With no GPU, the same logic runs on the CPU."""

import functools

import pandas as pd
import pytest
import torch
from helpers import OWN, evaluate, fails
from test_aggregators import every, make

from mil.aggregators.abmil import ABMIL
from mil.tasks.classification import Classification
from mil.tasks.regression import Regression
from mil.tasks.survival import Survival
from mil.training import replay
from mil.training.fit import fit
from mil.training.module import MILModule
from mil.training.recipe import Recipe
from mil.training.resident import Resident

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if GPU else torch.device("cpu")
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
SMALL = functools.partial(ABMIL, hidden=16, gate=8, dropout=0.25)


class Room(Resident):
    """With room for `reserve` bags."""

    def has_room(self, device):
        self.reserve -= 1
        return self.reserve >= 0


@pytest.fixture
def recorded(monkeypatch):
    """A list that grows with each graph. On a CPU, replaying is doing the work again."""
    graphs, record = [], replay.record if GPU else lambda work, pool: work
    monkeypatch.setattr(replay, "record", lambda work, pool: graphs.append(1) or record(work, pool))
    return graphs


def assert_same(first, second, tolerance=0):
    torch.testing.assert_close(
        first.model.state_dict(), second.model.state_dict(), atol=tolerance, rtol=tolerance
    )
    pd.testing.assert_frame_equal(first.predictions, second.predictions, atol=tolerance, rtol=tolerance)
    assert list(first.history.train_loss) == pytest.approx(list(second.history.train_loss), abs=tolerance)


@every
def test_replayed_steps_change_no_result(name, data, recorded):
    build = functools.partial(make, name)
    plain, fast = (
        fit(build, Classification(), Recipe(5, "32-true"), *data, DEVICE, resident=resident)
        for resident in (None, Room(1000))
    )
    assert len(recorded) == (data[2] == "train").sum() * fast.model.replayable
    assert_same(plain, fast, 1e-3 * (GPU and fast.model.needs_coords))  # a GPU scatters in any order


@pytest.mark.parametrize(
    ("task", "settings", "room", "graphs"),
    [
        (Survival(), {}, 1000, 20),
        (Regression(), {"bags": "patient"}, 1000, 16),
        (Classification(), {}, 7, 0),
        (Classification(), {}, 0, 0),
        (Classification(), {"max_tiles": 15}, 1000, 0),
        pytest.param(Classification(), {"precision": "16-mixed"}, 1000, 0, marks=needs_gpu),
    ],
)
def test_only_steps_that_repeat_are_replayed(task, settings, room, graphs, data, recorded):
    slides, *rest = data
    slides = slides.assign(label=slides.time) if task.name == "regression" else slides
    plain, fast = (
        fit(SMALL, task, Recipe(5, **settings), slides, *rest, DEVICE, resident=resident)
        for resident in (None, Room(room))
    )
    assert len(recorded) == graphs
    assert_same(plain, fast)


def test_bags_are_moved_once_for_all_runs(data):
    room = Room(1000)
    for name in ("abmil", "dsmil"):
        fit(functools.partial(make, name), Classification(), Recipe(1), *data, DEVICE, resident=room)
    assert room.reserve == 1000 - len(data[0])
    for name in ("mean", "max"):  # what is derived from one bag is never taken for something else
        plain, fast = (
            fit(functools.partial(make, name), Classification(), Recipe(1), *data, DEVICE, resident=resident)
            for resident in (None, room)
        )
        assert_same(plain, fast)


def test_a_replayed_run_resumes_exactly(data, recorded, tmp_path):
    def stop(history, seconds):
        if len(history) == 4:
            raise InterruptedError

    run = functools.partial(fit, SMALL, Classification(), Recipe(9), *data, DEVICE, resident=Room(1000))
    with pytest.raises(InterruptedError):
        run(tmp_path / "resume.ckpt", 0, stop)
    assert_same(run(tmp_path / "resume.ckpt"), run())
    assert len(recorded) == 3 * 20


@needs_gpu
@every
@pytest.mark.parametrize("room", [0, 1000])
def test_the_host_never_waits_within_an_epoch(name, room, data, monkeypatch):
    def watch(module, *arguments):
        torch.cuda.set_sync_debug_mode("error" if module.history else "default")

    def rest(module, outputs, batch, index):
        if index == len(module.objectives) - 1:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(MILModule, "on_train_batch_start", watch)
    monkeypatch.setattr(MILModule, "on_train_batch_end", rest)
    try:
        fitted = fit(
            functools.partial(make, name), Classification(), Recipe(5), *data, DEVICE, resident=Room(room)
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(fitted.history) == 5


@needs_gpu
def test_evaluate_finds_the_same_with_barcodes_on_the_gpu(cohort, tmp_path):
    found = []
    for device in ("cpu", "cuda"):
        evaluate(tmp_path, *OWN, "methods=[yottixel_100]", f"barcode_device={device}", f"output_dir={device}")
        found.append(pd.read_csv(tmp_path / device / "report" / "neighbours.csv"))
    assert len(found[0]) and found[0].equals(found[1])


@pytest.mark.skipif(GPU, reason="needs a machine without a GPU")
def test_barcodes_on_a_missing_gpu_name_the_remedy(cohort, tmp_path):
    words = *OWN, "logger=none", "methods=[yottixel_100]", "barcode_device=cuda"
    assert "Use barcode_device=cpu" in fails(tmp_path, "evaluate", *words)
