"""The same work on a real Slurm and a real Ray cluster, beside launcher=serial."""

import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import OWN, evaluate, make_cohort, predictions, succeeds
from test_extract import TINY, tiny_encoder
from test_faults import wait_for
from test_slides import tissue, write_pyramid

pytestmark = pytest.mark.cluster
SWEEP = ["train", *OWN, "logger=none", "aggregator=abmil_fc", "aggregator.hidden=32", "fold=range(3)"]
SWEEP += ["trainer.max_epochs=60", "trainer.checkpoint_seconds=0"]


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    slides = make_cohort(folder)
    slides.assign(organ=slides.patient_id < "patient012").to_csv(folder / "slides.csv", index=False)
    tiny_encoder(folder)
    (folder / "scans").mkdir()
    for number in range(3):
        write_pyramid(folder / f"scans/{number}.tiff", tissue(seed=number))
    succeeds(folder, *SWEEP, "launcher=serial")
    succeeds(folder, *TINY, "dataset.features=encoded", "trainer.precision=32-true")
    evaluate(folder, *OWN, "methods=[yottixel_100]")
    return folder


@pytest.fixture(scope="module")
def ray():
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")  # loopback only
    from ray.cluster_utils import Cluster

    node = {"object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **node}
    )
    for _ in range(2):
        cluster.add_node(num_cpus=1, **node)
    yield ["launcher=ray", f"hydra.launcher.ray.init.address='{cluster.address}'"]
    cluster.shutdown()


@pytest.fixture
def slurm():
    return ["launcher=slurm"]


def start(folder, *words):
    command = [sys.executable, "-m", "slidebench", *words]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    text = process.communicate(timeout=400)[0]
    assert process.returncode == 0, text
    return text


def trainer_of_a_checkpoint(folder, command):
    """The process that is midway through a run."""
    wait_for(lambda: list(folder.rglob("resume.ckpt")) or command.poll() is not None)
    assert command.poll() is None, command.communicate()[0]
    for process in psutil.process_iter(["open_files"]):
        if any(file.path.startswith(f"{folder}/runs") for file in process.info["open_files"] or []):
            return process


def test_slurm_after_a_killed_job(serial, tmp_path):
    sweep = [*SWEEP, "launcher=slurm", f"output_dir={tmp_path}", f"cluster.stage={tmp_path}/node"]
    first = start(serial, *sweep)
    trainer_of_a_checkpoint(tmp_path, first).kill()
    text = first.communicate(timeout=400)[0]
    assert first.returncode == 1 and "Repeat the command" in text and "Traceback" not in text
    left = 3 - len(predictions(tmp_path))
    assert 0 < left < 3 and f"{left} to train" in finish(start(serial, *sweep))
    assert predictions(tmp_path) == predictions(serial / "multirun")
    assert len(list(tmp_path.glob("cache/store/*.bin"))) == len(list(tmp_path.glob("node/*/*.bin"))) == 1


def test_slurm_requeues_a_job_that_is_told_to_stop(serial, tmp_path):
    process = start(serial, *SWEEP, "launcher=slurm", "fold=0", f"output_dir={tmp_path}")
    trainer_of_a_checkpoint(tmp_path, process).send_signal(
        signal.SIGUSR2
    )  # what Slurm sends before pre-emption or the time limit
    job = subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).strip()
    wait_for(lambda: "PENDING" in subprocess.check_output(["squeue", "-h", "-o", "%T"], text=True))
    subprocess.run(
        ["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True
    )  # Slurm would wait two minutes
    finish(process)
    assert (
        len(found := predictions(tmp_path)) == 1 and found.items() < predictions(serial / "multirun").items()
    )


def test_ray_retries_a_killed_job(ray, serial, tmp_path):
    process = start(serial, *SWEEP, *ray, f"output_dir={tmp_path}")
    trainer_of_a_checkpoint(tmp_path, process).kill()
    finish(process)
    assert predictions(tmp_path) == predictions(serial / "multirun")


@pytest.mark.parametrize("launcher", ["slurm", "ray"])
def test_extraction_and_barcodes_are_shared_out(launcher, serial, tmp_path, request):
    words = [*request.getfixturevalue(launcher), f"output_dir={tmp_path}"]
    finish(start(serial, *TINY, *words, f"dataset.features={tmp_path}", "trainer.precision=32-true"))
    for number in range(3):
        found, expected = (
            h5py.File(root / f"tiny/{number}.h5")["features"][()] for root in (tmp_path, serial / "encoded")
        )
        assert np.allclose(found, expected, atol=1e-4)
    assert "2 blocks of distances in" in finish(
        start(serial, "evaluate", *OWN, "methods=[yottixel_100]", "logger=none", *words)
    )
    pd.testing.assert_frame_equal(
        *(pd.read_csv(root / "report/neighbours.csv") for root in (tmp_path, serial / "multirun"))
    )
