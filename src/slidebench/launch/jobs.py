"""What a launcher calls for each job."""

import functools
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from mil.files import read_json
from mil.hardware import keep_freed_memory
from slidebench.cli import describe


@dataclass(frozen=True)
class Failure:
    """In place of a job's result."""

    cause: str
    killed: bool = False


_read = functools.lru_cache(maxsize=1)(read_json)


def run_share(function: Callable[[Any], Any], file: Path, unused_config: Any) -> Any:
    """Call `function` on this job's share of the work in `file`."""
    work = _read(file)
    keep_freed_memory()
    follow(*work["owner"])
    sys.path += [entry for entry in work["search_path"] if entry not in sys.path]
    try:
        return function(work["shares"][HydraConfig.get().job.num])
    except (
        Exception
    ) as error:  # Hydra would hold it until every job had ended, and then lose the others' results
        return Failure(describe(error))


@functools.cache
def slot() -> int:
    """A number for this process, to spread workers over GPUs: that of the first job that it ran."""
    return int(HydraConfig.get().job.num) if HydraConfig.initialized() else os.getpid()


@functools.cache
def follow(host: str, pid: int) -> None:
    """A worker on the command's own machine leaves Ctrl-C to the command, and ends if that is killed."""
    if (host, pid) != (socket.gethostname(), os.getppid()):
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
