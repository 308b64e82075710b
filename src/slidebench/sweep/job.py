"""What a launcher calls for each run."""

import functools
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from mil.errors import InputError
from mil.files import read_json, write_json
from slidebench import runs
from slidebench.cli import describe


def run_job(settings: DictConfig) -> str | None:
    """Train one run unless another sweep has. Returns the cause if it fails, and never stops other jobs."""
    file, folder = Path(settings.plan), Path(settings.run)
    plan = read_json(file)
    _follow(*plan["owner"])
    sys.path += [entry for entry in plan["search_path"] if entry not in sys.path]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not (folder / runs.METRICS).exists():
                write_json(folder / runs.PROGRESS, {"epoch": 0}, durable=False)
                from slidebench.sweep.training import train_run

                train_run(plan, file.parent, folder, settings.fold, settings.seed, _slot())
    except Exception as error:
        details = None if isinstance(error, InputError) else traceback.format_exc()
        with suppress(OSError):
            write_json(folder / runs.FAILURE, {"cause": describe(error), "traceback": details}, indent=1)
        return describe(error)
    finally:
        (folder / runs.PROGRESS).unlink(missing_ok=True)
    return None


@functools.cache
def _slot() -> int:
    """A number for this process, to spread workers over GPUs: that of the first job that it ran."""
    return int(HydraConfig.get().job.num)


@functools.cache
def _follow(host: str, pid: int) -> None:
    """A worker on the sweep's own machine leaves Ctrl-C to the sweep, and ends if the sweep is killed."""
    if (host, pid) != (socket.gethostname(), os.getppid()):
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
