"""Running the real commands, and making small cohorts for them."""

import json
import multiprocessing
import os
import struct
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real test data")
TCGA = [
    "dataset=custom",
    f"dataset.table={SHARED}/tcga/slides.csv",
    f"dataset.features={SHARED}/tcga/features",
]
QUICK = ["launcher=serial", "logger=none", "trainer.max_epochs=2"]

# Each command gets a process of its own, forked from one that has the slow imports behind it.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "lightning",  # first: it has torch look for GPUs in a way that leaves them usable after a fork
        *(f"slidebench.commands.{name}" for name in ("evaluate", "predict", "index", "search", "check")),
        *("slidebench.sweep.training", "slidebench.sweep.sweep", "slidebench.extraction.worker"),
        *(
            "mil.aggregators.patchgcn",
            "mil.encoders.timm_models",
            "torch._dynamo",
            "sklearn.mixture",
            "wandb",
        ),
        *("pytest", "scipy.stats", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_svg"),
    ]
)


@dataclass
class Outcome:
    code: int
    text: str


def _child(arguments, log, cwd, env, before):
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = ["slidebench", *arguments]
    from joblib.externals.loky import get_reusable_executor

    from slidebench.cli import main

    before and before()
    try:
        main()
    finally:
        get_reusable_executor().shutdown(kill_workers=True)
        if wandb := sys.modules.get("wandb"):
            wandb.teardown()  # a forked process runs no exit handlers


class Command:
    """`slidebench ARGUMENTS`, started in `cwd`. `before` is called in its process first."""

    def __init__(self, cwd, *arguments, env=None, before=None):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        words = [str(word) for word in arguments]
        self.process = _FORKS.Process(target=_child, args=(words, self._log.name, cwd, env or {}, before))
        self.process.start()

    def wait(self):
        self.process.join(400)
        hung = self.process.is_alive()
        if hung:
            os.killpg(self.process.pid, 9)
        with self._log:
            text = self._log.read()
        assert not hung and "Traceback" not in text, text
        return Outcome(self.process.exitcode, text)


def succeeds(cwd, *arguments, **options):
    outcome = Command(cwd, *arguments, **options).wait()
    assert outcome.code == 0, outcome.text
    return outcome.text


def fails(cwd, *arguments, **options):
    outcome = Command(cwd, *arguments, **options).wait()
    assert outcome.code > 0, outcome.text
    return outcome.text


def no_figures():
    """For `before`, where a test is about the report's numbers or words. Drawing is most of its time."""
    from slidebench.report.page import Report

    Report.figure = lambda *arguments: None


def evaluate(cwd, *arguments):
    return succeeds(cwd, "evaluate", "logger=none", *arguments, before=no_figures)


def write_h5(path, attrs=None, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attrs or {})
    return path


def make_cohort(folder, patients=24, signal=1.5, by_site=0.0, labels=("A", "B"), width=12, seed=0, prefix=""):
    """Writes slides.csv and features/. Every fourth patient has two slides. Returns the table."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(patients):
        label, site = number % len(labels), number // len(labels) % 4
        for slide in range(1 + (number % 4 == 0)):
            name, n = f"{prefix}slide{number:03d}-{slide}", int(rng.integers(10, 20))
            features = rng.normal(size=(n, width)).astype(np.float32)
            features[:, label] += signal
            features[:, -1 - site] += by_site
            coords = np.stack(np.divmod(np.arange(n), 4), 1) * 256
            write_h5(folder / "features" / f"{name}.h5", features=features, coords=coords)
            outcome = 50 - 30 * label + number / 10, int(number % 5 > 0), 40 + 20 * label + number % 3
            rows.append((name, f"{prefix}patient{number:03d}", labels[label], f"site{site}", *outcome))
    columns = ["slide_id", "patient_id", "diagnosis", "site", "survival_months", "event", "age"]
    table = pd.DataFrame(rows, columns=columns)
    table.to_csv(folder / "slides.csv", index=False)
    return table


# For a command that is run in the folder of such a cohort.
OWN = ["dataset=custom", "dataset.table=slides.csv", "dataset.features=features"]


def finished(folder):
    """Each finished run's metrics, with its `folder`."""
    files = sorted(Path(folder).rglob("metrics.json"))
    return [json.loads(file.read_text()) | {"folder": file.parent} for file in files]


def predictions(folder):
    return {run["folder"].name: (run["folder"] / "predictions.csv").read_text() for run in finished(folder)}


def wandb_records(file):
    """What the W&B client wrote offline: protobuf records, in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := 32768 - at % 32768) < 7:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(pending)
            pending = b""
