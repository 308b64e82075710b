"""A whole sweep: plan every setting, drop the finished runs, and hand the rest to a Hydra launcher."""

import itertools
import os
import socket
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from joblib.externals.loky.process_executor import TerminatedWorkerError
from omegaconf import DictConfig

from mil.cohort.splits import Fold
from mil.errors import InputError, bullets, count, listing
from mil.files import write_json
from slidebench import runs, tracking
from slidebench.cli import describe
from slidebench.config import build, path, quoted, user_folders
from slidebench.console import counting, say, status
from slidebench.sweep import grid, sizing
from slidebench.sweep.job import run_job
from slidebench.sweep.plan import Plan, Planner, run_folder
from slidebench.sweep.progress import Progress

_KILLED = (
    "Its process was killed, most likely for lack of memory. "
    "Cap training bags with trainer.max_tiles, or use a machine with more."
)


@dataclass(frozen=True)
class Job:
    plan: int
    fold: Fold
    seed: int
    folder: Path


def sweep(context: HydraContext, master: DictConfig, grids: list[list[str]]) -> list[runs.Run]:
    """Train every run of these grids of overrides that is not finished, and return them all in order."""
    output_dir = path(master.output_dir, "output_dir", "multirun")
    planner = Planner(output_dir)
    plans = [
        planner.plan(setting)
        for overrides in grids
        for setting in grid.expand(context.config_loader, overrides)
    ]
    # A run is known by its digest, so that a cohort that was moved or renamed is not trained again.
    known = {
        folder.name: folder
        for folder, _ in sorted(runs.folders(output_dir / "runs"), key=lambda found: found[1])
    }
    jobs = []
    for number, plan in enumerate(plans):
        for fold, seed in itertools.product(plan.setting.folds, plan.setting.seeds):
            folder = run_folder(output_dir, plan.labels, plan.splits[str(fold)], fold, seed)
            jobs.append(Job(number, fold, seed, known.setdefault(folder.name, folder)))
    pending = list({job.folder: job for job in jobs if not (job.folder / runs.METRICS).exists()}.values())
    unsuitable = {number for number in sorted({job.plan for job in pending}) if not _prepare(plans[number])}
    jobs, pending = ([job for job in some if job.plan not in unsuitable] for some in (jobs, pending))
    total = len({job.folder for job in jobs})
    say(f"{count(total, 'run')}: {total - len(pending):,} finished already, {len(pending):,} to train.")
    if pending:
        _launch(context, master, plans, pending, total, output_dir)
    say(f"Runs are in {output_dir / 'runs'}")
    return [runs.Run(job.folder) for job in jobs]


def _prepare(plan: Plan) -> bool:
    """Build the model once, so that its mistakes show before training, and cache what it derives from bags."""
    from mil.aggregators.base import Aggregator

    bags, name = plan.data.bags, plan.labels["aggregator"]
    model = build(plan.config["aggregator"], Aggregator, bags.width, 2)
    lacking = plan.data.cohort.slides.slide_id[[not entry.has_coords for entry in bags.entries]]
    if model.needs_coords and len(lacking):
        problem = f"{name} needs tile coordinates, which {count(len(lacking), 'slide')} of {plan.labels['dataset']} lack"
        if not plan.config["skip_unsuitable"]:
            raise InputError(
                f"{problem}: {listing(lacking, 3)}. Give their folder as dataset.coords, or leave {name} out."
            )
        say(f"Skipped: {problem}.")
        return False
    if model.derivation:
        with counting(f"Preparing bags for {name}", len(bags)) as advance:
            bags.precompute(model.derivation, advance)
    return True


def _launch(
    context: HydraContext,
    master: DictConfig,
    plans: list[Plan],
    pending: list[Job],
    total: int,
    output_dir: Path,
) -> None:
    machine = sizing.size(plans)
    pool = master.hydra.launcher
    # Sized by the whole sweep and not by what is left of it, so that a repeated command has the same threads.
    at_once = min(total, machine.jobs if pool.get("n_jobs", 1) < 0 else pool.get("n_jobs", 1))
    logger = tracking.decided(plans[0].config["logger"])
    files = {
        number: replace(plans[number], config=plans[number].config | {"logger": logger}).save(
            output_dir / "cache" / "plans",
            threads=sizing.threads(plans[number], at_once),
            owner=[socket.gethostname(), os.getpid()],
            search_path=user_folders(),
        )
        for number in {job.plan for job in pending}
    }
    for job in pending:
        job.folder.mkdir(parents=True, exist_ok=True)  # so that an unfinished sweep can be seen
        for stale in (runs.FAILURE, runs.PROGRESS):
            (job.folder / stale).unlink(missing_ok=True)
    if "n_jobs" in pool:
        # Even one job at a time gets a worker, so that a job killed for memory does not end the sweep.
        pool.n_jobs = 1 if len(pending) == 1 else max(min(at_once, len(pending)), 2)
        pool.pre_dispatch = str(at_once)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=run_job, config=master
    )
    progress = Progress(
        {job.folder: (files[job.plan], plans[job.plan].config["trainer"]["max_epochs"]) for job in pending},
        at_once,
    )

    def overrides(job: Job) -> list[str]:
        own = {"fold": job.fold, "seed": job.seed, "plan": quoted(files[job.plan]), "run": quoted(job.folder)}
        return [*plans[job.plan].setting.overrides, *(f"{key}={value}" for key, value in own.items())]

    unrecorded = {}
    batches = [pending]
    with status(progress.line):
        while batches:
            batch = batches.pop(0)
            try:
                results = launcher.launch([overrides(job) for job in batch], initial_job_idx=0)
            except TerminatedWorkerError:
                batches = _after_a_death(batch) + batches
                continue
            for job, result in zip(batch, results):
                try:
                    unrecorded[job.folder] = result.return_value
                except Exception as error:
                    unrecorded[job.folder] = describe(error)
    progress.update(len(pending))
    for folder in list(progress.waiting):  # such as on a disk too full to hold the cause
        progress.fail(folder, unrecorded.get(folder) or "The job ended without a result.")
    tracking.say_how_to_sync(logger, output_dir)
    if progress.failures:
        causes = (
            f"{count(number, 'run')}: {cause}"
            for cause, number in Counter(progress.failures.values()).items()
        )
        raise InputError(
            f"{len(progress.failures):,} of {count(total, 'run')} failed; the rest are finished. "
            f"Repeat the command to try again. Details are in each run's {runs.FAILURE}.{bullets(causes)}"
        )


def _after_a_death(batch: list[Job]) -> list[list[Job]]:
    """A dead worker takes the pool with it. Each job that was running gets one more try, alone."""
    left = [
        job for job in batch if not any((job.folder / end).exists() for end in (runs.METRICS, runs.FAILURE))
    ]
    running = [job for job in left if (job.folder / runs.PROGRESS).exists()] or left[:1]
    if len(batch) == 1 and left:
        write_json(batch[0].folder / runs.FAILURE, {"cause": _KILLED})
        return []
    rest = [job for job in left if job not in running]
    return [[job] for job in running] + [rest] * bool(rest)
