"""A Hydra launcher, and how much it can do at once. This one is sized to the machine at hand."""

import functools
import os
import re
import socket
import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode, TaskFunction
from joblib.externals.loky.process_executor import TerminatedWorkerError
from omegaconf import DictConfig

from mil.errors import require_number
from mil.files import write_json
from mil.hardware import cores, free_memory
from slidebench.cli import describe
from slidebench.config import quoted, user_folders
from slidebench.launch.jobs import Failure, run_share

KILLED = "Its process was killed, most likely for lack of memory."


@dataclass(frozen=True)
class Needs:
    """Of one piece of work."""

    memory: int
    cores: int = 1
    small: bool = True  # leaves most of a GPU idle, so several share one
    resident: int = 0  # bytes of data that it keeps on a GPU if there is room

    @property
    def gpu_memory(self) -> int:
        """Recorded steps have working memory of their own."""
        return self.memory * (2 if self.resident else 1)


class Pool:
    remote = False
    together = 1  # pieces of work that one job does side by side
    most_jobs: int | None = None

    def __init__(self, master: DictConfig, output_dir: Path, needs: Needs, gpu: bool) -> None:
        """`gpu` is false if none may be used."""
        self.master, self.settings, self.output_dir = master, master.hydra.launcher, output_dir
        require_number("cluster.runs_per_gpu", master.cluster.runs_per_gpu, 1, whole=True)
        self.per_gpu: int = master.cluster.runs_per_gpu if needs.small else 1
        self.at_once, self.cores = self.size(needs, gpu)

    def size(self, needs: Needs, gpu: bool) -> tuple[int, int]:
        """How many pieces of work run at once, and on how many cores in all."""
        if (typed := self.settings.get("n_jobs", 1)) > 0:
            return typed, cores()
        import torch

        limits = [cores() // needs.cores, free_memory() // needs.memory]
        if gpus := torch.cuda.device_count() * gpu:
            smallest = min(torch.cuda.get_device_properties(index).total_memory for index in range(gpus))
            # Fewer runs that each hold their data beat more that wait for it.
            fitting = smallest // (needs.gpu_memory + needs.resident) or smallest // needs.gpu_memory
            self.per_gpu = min(self.per_gpu, max(fitting, 1))
            limits = [cores(), limits[1], gpus * self.per_gpu]
        return max(min(limits), 1), cores()

    def threads(self, pieces: int) -> int:
        """Cores for each of this many pieces of work."""
        return max(self.cores // (self.at_once if self.remote else min(self.at_once, pieces)), 1)

    def shares[T](self, items: Sequence[T], per_worker: bool = False) -> list[list[T]]:
        """Deal `items` out to jobs. `per_worker` makes no more jobs than can run at once."""
        jobs = min(-(-len(items) // self.together), self.most_jobs or len(items))
        jobs = min(jobs, self.at_once) if per_worker else jobs
        return [list(items[job::jobs]) for job in range(jobs)]

    def run[T](
        self, function: Callable[[Any], T], shares: Sequence[Any], isolated: bool = False
    ) -> list[T | Failure]:
        """`function(share)` as a job each. Shares are JSON values.

        `isolated` gives even a lone job a worker, so that this process outlives it if it is killed for memory.
        """
        file = self.output_dir / "cache" / "plans" / f"jobs-{uuid.uuid4().hex[:12]}.json"
        owner = [socket.gethostname(), os.getpid()]
        write_json(file, {"shares": shares, "owner": owner, "search_path": user_folders()})
        if "n_jobs" in self.settings:
            # With n_jobs=1, joblib would work in this process.
            self.settings.n_jobs = max(min(self.at_once, len(shares)), 1 + isolated)
            self.settings.pre_dispatch = str(self.at_once)
        overrides = [f"output_dir={quoted(self.output_dir)}"]
        launcher = self._launcher(functools.partial(run_share, function, file), overrides)
        # Between jobs, joblib replaces a worker that has grown, as one does for a larger model. Nothing is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        try:
            return self.wait(
                lambda: [job.return_value for job in launcher.launch([overrides] * len(shares), 0)]
            )
        except TerminatedWorkerError:
            return [Failure(KILLED, killed=True)] * len(shares)
        except Exception as error:  # each launcher has its own kinds
            return [Failure(describe(error).strip().splitlines()[0])] * len(shares)

    def _launcher(self, task: TaskFunction, overrides: list[str]) -> Launcher:
        """With the settings chosen here. A job's work is in its plan, so it composes only the defaults."""
        loader = GlobalHydra.instance().config_loader()
        context = HydraContext(loader, Callbacks(self.master))
        launcher = Plugins.instance().instantiate_launcher(context, task, self.master)
        typed = self.master.hydra.overrides.hydra
        kept = [word for word in typed if not re.match("[+~]*hydra.(launcher|sweeper)", word)]
        # Hydra refuses a job whose launcher settings differ from those of the config that launched it.
        defaults = loader.load_configuration(
            self.master.hydra.job.config_name, kept + overrides, RunMode.MULTIRUN
        )
        launcher.setup(hydra_context=context, task_function=task, config=defaults)
        return launcher

    def wait(self, launch: Callable[[], list[Any]]) -> list[Any]:
        return launch()
