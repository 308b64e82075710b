"""The `slidebench` command: hands the arguments to Hydra, and turns mistakes into short messages."""

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from mil.errors import InputError
from slidebench.extras import missing_extra

COMMANDS = {
    "extract": "cut scanned slides into tiles and encode them",
    "check": "describe a cohort and find its problems before any compute is spent",
    "train": "train aggregators over a grid of settings and folds",
    "evaluate": "score retrieval, compare the finished runs and write the report",
    "predict": "apply trained runs to new slides, with heatmaps",
    "index": "make an archive of slides to search, or add to it or remove from it",
    "search": "find the nearest cases in an archive",
    "status": "show which runs are finished, running or failed, and the time left",
    "cache": "list or delete what is cached",
    "dashboard": "create a W&B workspace for the runs",
}
_SWEEPS = ("train",)  # these always go through the sweeper, with or without -m
_HELP = {"-h", "--help"}
_NOT_A_RUN = {"-c", "--cfg", "-i", "--info", "-sc", "--shell-completion"}


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in COMMANDS:
        del sys.argv[1]
        run(command)
        return
    usage = "usage: slidebench COMMAND [key=value ...]\n\n"
    usage += "".join(f"  {name:<10}{summary}\n" for name, summary in COMMANDS.items())
    usage += "\n`slidebench COMMAND --help` lists a command's settings."
    if command not in _HELP:
        sys.exit(f"Error: there is no command {command!r}.\n\n{usage}")
    print(usage)


def run(command: str) -> None:
    import hydra
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    from slidebench import config
    from slidebench.help import help_page

    # Hydra's parser takes no option between two settings.
    sys.argv[1:] = sorted(sys.argv[1:], key=lambda word: "=" in word and not word.startswith("-"))
    words = [word for word in sys.argv[1:] if word not in ("-m", "--multirun", "-r", "--run", *_HELP)]
    if wants_help := bool(_HELP & set(sys.argv)):
        sys.argv[1:] = [*words, "hydra.run.dir=."]  # a run that only prints, and makes no folder
    elif command in _SWEEPS and not _NOT_A_RUN & {word.split("=")[0] for word in words}:
        sys.argv[1:] = ["-m", *words]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and leaves the wording to us
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop)

    def task(settings: Any) -> None:
        with _short_errors():  # here too, or Hydra would add a line of its own
            if wants_help:
                print(help_page(settings))
                return
            module = importlib.import_module(f"slidebench.commands.{command}")
            gc.freeze()  # what imports made is not worth a collector's visit, now or at exit
            module.main(config.plain(settings))

    with _short_errors():
        try:
            hydra.main(str(config.CONF), command)(task)()
        except (HydraException, OmegaConfBaseException) as error:
            sys.exit(f"Error: {config.explain(error, command)}")


@contextlib.contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as after `| head`
        os._exit(128 + signal.SIGPIPE)
    except (InputError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"Error: {describe(error)}")


def describe(error: BaseException) -> str:
    """One line for a failure, with the remedy where the machine is the cause."""
    if isinstance(error, InputError):
        return str(error)
    if problem := missing_extra(error):
        return problem
    chain = [link for link in (error, error.__cause__, error.__context__) if link]
    if failed := next((link for link in chain if isinstance(link, OSError) and link.errno), None):
        return (
            f"{failed.strerror}: {failed.filename or 'while writing results'}. Free some space, mend the"
            " permissions or choose another output_dir, then repeat the command; finished work is kept."
        )
    if isinstance(error, MemoryError) or any(
        sign in str(error) for sign in ("out of memory", "can't allocate memory")
    ):
        return (
            "Out of memory. Run fewer jobs at once (launcher=serial) or cap training bags with"
            " trainer.max_tiles."
        )
    return f"{type(error).__name__}: {error}"


def _stop(number: int, frame: object) -> NoReturn:
    """Leave at once, workers included. Every file is written whole, so nothing needs tidying."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    show_cursor = b"\x1b[?25h" * os.isatty(1)
    os.write(2, show_cursor + b"\nStopped. Repeat the command to continue.\n")
    os._exit(128 + number)
