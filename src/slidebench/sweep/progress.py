"""How far a sweep is, from the files that its jobs write. That works for any launcher."""

from collections import defaultdict
from pathlib import Path

from slidebench.console import duration, say
from slidebench.runs import FAILURE, METRICS, PROGRESS, read_if_there

_LOOK_AHEAD = 256  # jobs start in order, so folders past this many unstarted ones need no look


class Progress:
    """`jobs` maps each run's folder to its plan's file and its number of epochs."""

    def __init__(self, jobs: dict[Path, tuple[Path, int]], at_once: int) -> None:
        self.waiting, self.total, self.at_once = dict(jobs), len(jobs), at_once
        self.failures: dict[Path, str] = {}
        self._epochs: dict[Path, int] = {}
        self._pace: dict[Path, float] = {}  # seconds an epoch, by plan

    def update(self, look_ahead: int = _LOOK_AHEAD) -> None:
        """Announce the runs that have ended since the last look."""
        for folder, (plan, epochs) in list(self.waiting.items()):
            if metrics := read_if_there(folder / METRICS):
                self._pace[plan] = metrics["train_seconds"] / epochs
                score = metrics[metrics["metric"]]
                shown = "undefined" if score is None else f"{score:.3f}"
                setting = f" with {metrics['setting']}" * bool(metrics["setting"])
                self._ended(
                    folder, f"{metrics['metric']} {shown} in {duration(metrics['train_seconds'])}{setting}"
                )
            elif failure := read_if_there(folder / FAILURE):
                self.fail(folder, failure["cause"])
            elif progress := read_if_there(folder / PROGRESS):
                self._epochs[folder] = progress["epoch"]
                if progress["epoch"]:
                    self._pace[plan] = progress["seconds"] / progress["epoch"]
            elif (look_ahead := look_ahead - 1) < 0:
                return

    def fail(self, folder: Path, cause: str) -> None:
        self.failures[folder] = cause
        self._ended(folder, f"FAILED. {cause}")

    def _ended(self, folder: Path, outcome: str) -> None:
        del self.waiting[folder]
        name = "/".join(folder.parts[-4:]).rpartition("-")[0]
        say(f"[{self.total - len(self.waiting)}/{self.total}] {name}: {outcome}{self._estimate()}")

    def _estimate(self) -> str:
        if not self._pace or not self.waiting:
            return ""
        epochs: dict[Path, int] = defaultdict(int)
        for folder, (plan, total) in self.waiting.items():
            epochs[plan] += total - self._epochs.get(folder, 0)
        usual = sum(self._pace.values()) / len(self._pace)
        work = sum(number * self._pace.get(plan, usual) for plan, number in epochs.items())
        return f" (about {duration(work / min(self.at_once, len(self.waiting)))} left)"

    def line(self) -> str:
        self.update()
        return f"Training: {self.total - len(self.waiting)} of {self.total} runs done{self._estimate()}"
