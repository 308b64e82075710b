"""Filling in what Hydra's submitit launcher leaves open, from what the cluster says of itself."""

import re
import subprocess
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from mil.errors import InputError
from slidebench.console import say
from slidebench.launch.pool import Needs, Pool


def _ask(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", "it is not installed here").strip()
        raise InputError(
            f"launcher=slurm needs {command[0]}, but {cause}. Run on the cluster's login node."
        ) from error


class Slurm(Pool):
    remote = True

    def size(self, needs: Needs, gpu: bool) -> tuple[int, int]:
        job = self.settings
        rows = [line.split("|") for line in _ask("sinfo", "-h", "-e", "-o", "%P|%c|%m|%G|%l").splitlines()]
        named = str(job.partition).split(",")
        rows = [
            row for row in rows if (row[0].rstrip("*") in named if job.partition else row[0].endswith("*"))
        ]
        if not rows:
            raise InputError(
                f"Slurm has no partition {job.partition or 'by default'}. Set hydra.launcher.partition."
            )
        typed_gpus = bool(job.gres or job.gpus_per_task)
        if job.gpus_per_node is None and not typed_gpus and gpu and any("gpu" in row[3] for row in rows):
            job.gpus_per_node = 1
        if job.gpus_per_node or typed_gpus:
            self.together = self.per_gpu
            rows = [row for row in rows if "gpu" in row[3]] or rows
        cores, memory_mb = (max(int(row[column].rstrip("+")) for row in rows) for column in (1, 2))
        job.cpus_per_task = job.cpus_per_task or min(self.together * needs.cores, cores)
        if not (job.mem_gb or job.mem_per_cpu or job.mem_per_gpu):
            job.mem_gb = min(-(-self.together * needs.memory // 2**30), memory_mb // 1024) or None
        job.timeout_min = min(job.timeout_min, max(_minutes(row[4]) for row in rows))
        limit = re.search(r"MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config"))
        self.most_jobs = min(self.master.cluster.max_jobs, max(int(limit[1]), 1) if limit else 1000)
        jobs = min(job.array_parallelism, self.most_jobs)
        job.name = f"slidebench-{uuid.uuid4().hex[:8]}"
        return jobs * self.together, jobs * job.cpus_per_task

    def wait(self, launch: Callable[[], list[Any]]) -> list[Any]:
        """Until the queue has none of these jobs.

        The launcher alone would give up at the first job that fails, and where Slurm keeps no accounts it
        would wait for ever for one that was killed.
        """
        name = self.settings.name
        say(f"Submitting to Slurm. The jobs outlive this command; `scancel --name {name}` stops them.")
        outcome: Future[list[Any]] = Future()

        def submit() -> None:
            try:
                outcome.set_result(launch())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=submit, daemon=True).start()
        started, seen = time.monotonic(), False
        while not (outcome.done() and outcome.exception() is None):
            time.sleep(min(1 + (time.monotonic() - started) / 30, 30))
            ended = outcome.done()
            queue = subprocess.run(["squeue", "-h", "-n", name], capture_output=True, text=True)
            queued = bool(queue.stdout.strip() or queue.returncode)  # a busy controller is not an empty queue
            if not queued and (seen or ended):
                break
            seen |= queued
        if wait([outcome], 5).not_done:
            raise InputError(
                f"Slurm ended a job before it finished. Its logs are in {self.output_dir / 'logs'}."
            )
        return outcome.result()


def _minutes(limit: str) -> int:
    """Of `infinite` or `[days-][hours:]minutes:seconds`."""
    parts = [int(part) for part in re.findall(r"\d+", limit)][::-1]
    return sum(part * unit for part, unit in zip(parts, (0, 1, 60, 1440))) if parts else 10**6
