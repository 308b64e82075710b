"""`slidebench status`: how far the sweeps under output_dir are, from their runs' folders."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from mil.errors import count, listing
from slidebench import runs
from slidebench.cache import is_locked
from slidebench.config import Config, path
from slidebench.console import duration, say

_STATES = ("finished", "running", "waiting", "failed")
_SAMPLE = 5  # finished runs that are read for the pace of their like


def main(config: Config) -> None:
    root = path(config["output_dir"], "output_dir", "multirun") / "runs"
    groups: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: {state: [] for state in _STATES})
    progress, failures = {}, defaultdict(list)
    for folder, done in runs.folders(root):
        state = "finished" if done else "waiting"
        if (
            not done
            and (so_far := runs.read_if_there(folder / runs.PROGRESS))
            and is_locked(folder / runs.LOCK)
        ):
            state, progress[folder] = "running", so_far
        elif not done and (failure := runs.read_if_there(folder / runs.FAILURE)):
            state = "failed"
            failures[failure["cause"]].append(folder.relative_to(root))
        groups[folder.parent][state].append(folder)
    totals = {state: sum(len(group[state]) for group in groups.values()) for state in _STATES}
    say(
        f"{count(sum(totals.values()), 'run')} in {root}:"
        f" {listing(f'{n:,} {state}' for state, n in totals.items())}"
    )
    for parent, group in groups.items():
        if len(groups) <= 40 or any(group[state] for state in _STATES[1:]):
            say(
                f"  {parent.relative_to(root)}:"
                f" {listing(f'{len(own)} {state}' for state, own in group.items() if own)}"
            )
    for folder, so_far in progress.items():
        say(f"Running: {folder.relative_to(root)}, after epoch {so_far['epoch']}")
    for cause, folders in failures.items():
        say(f"Failed: {listing(folders, 5)}\n  {cause}")
    if totals["running"] or totals["waiting"]:
        work = _seconds_left(list(groups.values()), progress)
        if not totals["running"]:
            say("Nothing is running. Unless jobs are queued, repeat the train command to continue.")
        if work is not None:
            at_once = max(totals["running"], 1)
            say(f"About {duration(work / at_once)} left, at {count(at_once, 'run')} at a time.")


def _seconds_left(groups: list[dict[str, list[Path]]], progress: dict[Path, Config]) -> float | None:
    """Runs take as long as others of their dataset, encoder and aggregator, or else as all others."""
    left, paces = [], []
    for group in groups:
        running = [progress[folder] for folder in group["running"] if progress[folder]["epoch"]]
        known = [own["seconds"] / own["epoch"] * own["epochs"] for own in running]
        known += [runs.Run(folder).metrics["train_seconds"] for folder in group["finished"][-_SAMPLE:]]
        paces.append(fmean(known) if known else None)
        left.append(
            len(group["running"])
            + len(group["waiting"])
            - sum(own["epoch"] / own["epochs"] for own in running)
        )
    if not any(paces):
        return None
    usual = fmean(filter(None, paces))
    return float(sum(number * (pace or usual) for number, pace in zip(left, paces)))
