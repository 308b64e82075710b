"""A job of a sweep: one run, or on a cluster several."""

import os
import socket
import traceback
from contextlib import suppress
from pathlib import Path

import joblib
from filelock import FileLock

from mil.cohort.splits import Fold
from mil.errors import InputError
from mil.files import read_json, write_json
from slidebench import runs
from slidebench.cli import describe
from slidebench.config import Config
from slidebench.launch.jobs import follow, slot


def train_share(share: Config) -> list[str | None]:
    """Train `share["runs"]`, `share["together"]` at a time. Returns the cause of each failure."""
    owner = socket.gethostname(), os.getpid()
    workers = joblib.Parallel(min(share["together"], len(share["runs"])), batch_size=1)
    return list(workers(joblib.delayed(_train)(owner, *run) for run in share["runs"]))


def _train(owner: tuple[str, int], plan_file: str, run_folder: str, fold: Fold, seed: int) -> str | None:
    """Train one run unless another sweep has. A failure never stops other runs."""
    follow(*owner)
    file, folder = Path(plan_file), Path(run_folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / runs.LOCK):
            if not (folder / runs.METRICS).exists():
                write_json(folder / runs.PROGRESS, {"epoch": 0}, durable=False)
                from slidebench.sweep.training import train_run

                train_run(read_json(file), file.parent, folder, fold, seed, slot())
    except Exception as error:
        details = None if isinstance(error, InputError) else traceback.format_exc()
        with suppress(OSError):
            write_json(folder / runs.FAILURE, {"cause": describe(error), "traceback": details}, indent=1)
        return describe(error)
    finally:
        (folder / runs.PROGRESS).unlink(missing_ok=True)
    return None
