"""A whole sweep: plan every setting, drop the finished runs, and hand the rest to a Hydra launcher."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra

from mil.cohort.splits import Fold
from mil.errors import InputError, bullets, count, listing, require_number
from mil.files import write_json
from slidebench import runs, tracking
from slidebench.config import Config, build
from slidebench.console import counting, say, status
from slidebench.launch.jobs import Failure
from slidebench.launch.pool import KILLED, Needs
from slidebench.launch.pools import open_pool
from slidebench.sweep import grid
from slidebench.sweep.job import train_share
from slidebench.sweep.plan import Plan, Planner, run_folder
from slidebench.sweep.progress import Progress

_PROCESS_BYTES = 2**31
_ACTIVATION_BYTES = 24_000  # per tile, beside its features: above what any aggregator here keeps
_TILES_PER_THREAD = 250  # with fewer, a second thread gains next to nothing


@dataclass(frozen=True)
class Job:
    plan: int
    fold: Fold
    seed: int
    folder: Path


def sweep(output_dir: Path, grids: list[list[str]]) -> list[runs.Run]:
    """Train every run of these grids of overrides that is not finished, and return them all in order."""
    planner, loader = Planner(output_dir), GlobalHydra.instance().config_loader()
    plans = [planner.plan(setting) for overrides in grids for setting in grid.expand(loader, overrides)]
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
        _launch(plans, pending, total, output_dir)
    say(f"Runs are in {output_dir / 'runs'}")
    return [runs.Run(job.folder) for job in jobs]


def _prepare(plan: Plan) -> bool:
    """Build the model once, so that its mistakes show before training, and cache what it derives from bags."""
    from mil.aggregators.base import Aggregator

    bags, name = plan.data.bags, plan.labels["aggregator"]
    model = build(plan.config["aggregator"], Aggregator, bags.width, 2)
    lacking = plan.data.cohort.slides.slide_id[[not entry.has_coords for entry in bags.entries]]
    if model.needs_coords and len(lacking):
        problem = (
            f"{name} needs tile coordinates, which {count(len(lacking), 'slide')} of {plan.labels['dataset']}"
            " lack"
        )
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


def _threads(plan: Plan, most: int) -> int:
    """Rounding depends on the thread count, so small bags get one thread alone or in a sweep."""
    typed = plan.config["trainer"]["threads"]
    if typed != "auto":
        require_number("trainer.threads", typed, 1, whole=True)
        return int(typed)
    return int(min(max(plan.data.bags.sizes().mean() // _TILES_PER_THREAD, 1), most))


def _needs(plans: list[Plan]) -> Needs:
    bags = [plan.data.bags for plan in plans]
    largest = max(int(own.sizes().max()) * (_ACTIVATION_BYTES + 16 * own.width) for own in bags)
    resident = max(
        sum(entry.size() for entry in own.entries) * bool(plan.config["trainer"]["resident"])
        for plan, own in zip(plans, bags)
    )
    return Needs(largest + _PROCESS_BYTES, max(_threads(plan, 1) for plan in plans), resident=resident)


def _launch(plans: list[Plan], pending: list[Job], total: int, output_dir: Path) -> None:
    needs = _needs(plans)
    pool = open_pool(output_dir, needs, plans[0].config["trainer"]["accelerator"])
    logger = tracking.decided(plans[0].config["logger"])
    files = {
        # Sized by the whole sweep and not by what is left of it, so that a repeated command has the same threads.
        number: (
            replace(plans[number], config=plans[number].config | {"logger": logger}).save(
                output_dir / "cache" / "plans",
                threads=_threads(plans[number], pool.threads(total)),
                gpu_reserve=needs.gpu_memory * pool.per_gpu,
            )
        )
        for number in {job.plan for job in pending}
    }
    for job in pending:
        job.folder.mkdir(parents=True, exist_ok=True)  # so that an unfinished sweep can be seen
        for stale in (runs.FAILURE, runs.PROGRESS):
            (job.folder / stale).unlink(missing_ok=True)
    progress = Progress(
        {job.folder: (files[job.plan], plans[job.plan].config["trainer"]["max_epochs"]) for job in pending},
        pool.at_once,
    )

    def share(jobs: list[Job]) -> Config:
        listed = [[str(files[job.plan]), str(job.folder), job.fold, job.seed] for job in jobs]
        return {"runs": listed, "together": pool.together}

    causes: dict[Path, str | None] = {}
    batches = [pending]
    with status(progress.line):
        while batches:
            shares = pool.shares(batch := batches.pop(0))
            results = pool.run(train_share, [share(jobs) for jobs in shares], isolated=True)
            if isinstance(results[0], Failure) and results[0].killed:
                batches = _after_a_death(batch) + batches
                continue
            for jobs, result in zip(shares, results):
                found = [result.cause] * len(jobs) if isinstance(result, Failure) else result
                causes |= dict(zip((job.folder for job in jobs), found))
    progress.update(len(pending))
    for folder in list(progress.waiting):  # such as on a disk too full to hold the cause
        progress.fail(folder, causes.get(folder) or "The job ended without a result.")
    tracking.say_how_to_sync(logger, output_dir)
    if progress.failures:
        tally = (f"{count(n, 'run')}: {cause}" for cause, n in Counter(progress.failures.values()).items())
        raise InputError(
            f"{len(progress.failures):,} of {count(total, 'run')} failed; the rest are finished. "
            f"Repeat the command to try again. Details are in each run's {runs.FAILURE}.{bullets(tally)}"
        )


def _after_a_death(batch: list[Job]) -> list[list[Job]]:
    """A dead worker takes the pool with it. Each job that was running gets one more try, alone."""
    left = [
        job for job in batch if not any((job.folder / end).exists() for end in (runs.METRICS, runs.FAILURE))
    ]
    running = [job for job in left if (job.folder / runs.PROGRESS).exists()] or left[:1]
    if len(batch) == 1 and left:
        write_json(
            batch[0].folder / runs.FAILURE, {"cause": f"{KILLED} Cap training bags with trainer.max_tiles."}
        )
        return []
    rest = [job for job in left if job not in running]
    return [[job] for job in running] + [rest] * bool(rest)
