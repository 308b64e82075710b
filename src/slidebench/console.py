"""Messages and progress, for a terminal or a log file."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_LOG_SECONDS = 30


def say(message: str) -> None:
    _console.print(message)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172800 else f"{seconds / 86400:.1f} days"


@contextmanager
def status(line: Callable[[], str]) -> Iterator[None]:
    """Show `line()` while the block runs: in place on a terminal, and now and then in a log."""
    over = threading.Event()
    in_place = _console.is_terminal and multiprocessing.parent_process() is None  # workers share the terminal

    def watch(live: Live) -> None:
        logged = time.monotonic()
        while not over.wait(1):
            text = line()
            if in_place:
                live.update(Text(text), refresh=True)
            elif time.monotonic() - logged >= _LOG_SECONDS:
                say(text)
                logged = time.monotonic()

    live = Live(Text(), console=_console, auto_refresh=False, transient=True)
    if in_place:
        live.start()
    watcher = threading.Thread(target=watch, args=(live,), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        live.stop()


@contextmanager
def counting(label: str, total: float) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1)`, and show how far the work is."""
    done, started = 0.0, time.monotonic()

    def advance(amount: float = 1) -> None:
        nonlocal done
        done += amount

    def line() -> str:
        if not done:
            return label
        return (
            f"{label}: {done / total:.0%}, about"
            f" {duration((time.monotonic() - started) * max(total / done - 1, 0))} left"
        )

    with status(line):
        yield advance
