"""Weights & Biases. It is told no slide id, patient id or path, and its failures never reach the work."""

import netrc
import os
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import pandas as pd

from mil.errors import InputError
from slidebench.config import Config
from slidebench.console import say

_PATIENCE_SECONDS = 15


def decided(logger: Config) -> Config:
    """The logger's settings with `mode: auto` settled, once for a whole sweep."""
    if not logger["enabled"] or logger["mode"] in ("online", "offline", "disabled"):
        return logger
    if logger["mode"] != "auto":
        raise InputError(f"logger.mode must be auto, online or offline, not {logger['mode']!r}.")
    url = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    wanted = os.environ.get("WANDB_MODE", "online")
    return logger | {
        "mode": wanted if wanted != "online" or (_logged_in(url) and _answers(url)) else "offline"
    }


def _logged_in(url: str) -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        return urlsplit(url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


def _answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=3).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except OSError:
        return False
    return True


def say_how_to_sync(logger: Config, output_dir: Path) -> None:
    if logger.get("mode") == "offline":
        say(
            "W&B logged offline. To upload: wandb login, then wandb sync"
            f" {output_dir / 'wandb'}/offline-run-*"
        )


class Tracker:
    """An open W&B run, or nothing."""

    def __init__(self, run: Any = None) -> None:
        self._run = run

    def use(self, action: Callable[[Any], object]) -> None:
        """Do something with the run. If that fails, the rest is not logged."""
        if self._run is not None:
            try:
                action(self._run)
            except Exception as error:  # the client raises many kinds, and none is worth a result
                say(f"W&B logging stopped: {error}")
                self._run = None


@contextmanager
def tracked(logger: Config, output_dir: Path, **description: Any) -> Iterator[Tracker]:
    """One W&B run, closed however the block ends. `description` is for `wandb.init`."""
    run = (
        _start(logger, output_dir, description)
        if logger["enabled"] and logger["mode"] != "disabled"
        else None
    )
    exit_code = 1
    try:
        yield Tracker(run)
        exit_code = 0
    finally:
        if run is not None:
            with suppress(Exception):
                run.finish(exit_code)


def _start(logger: Config, output_dir: Path, description: Config) -> Any:
    home = output_dir / "wandb"
    home.mkdir(parents=True, exist_ok=True)
    for name in ("CACHE", "DATA", "CONFIG"):
        os.environ.setdefault(f"WANDB_{name}_DIR", str(home / name.lower()))
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    for mode in dict.fromkeys([logger["mode"], "offline"]):
        # By default the client sends the command line, the console, the host and paths.
        private = wandb.Settings(
            mode=cast(Any, mode),
            silent=True,
            console="off",
            host="",
            save_code=False,
            disable_code=True,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            init_timeout=_PATIENCE_SECONDS,
            finish_timeout=_PATIENCE_SECONDS,
        )
        try:
            names = {"project": logger["project"], "entity": logger["entity"]}
            return wandb.init(dir=output_dir, settings=private, reinit="create_new", **names, **description)
        except Exception as error:
            say(f"W&B could not start {mode}: {error}")
    return None


def log_report(run: Any, tables: dict[str, pd.DataFrame], images: dict[str, Path]) -> None:
    import wandb

    logged = {f"tables/{name}": wandb.Table(dataframe=table) for name, table in tables.items() if len(table)}
    run.log(logged | {f"figures/{name}": wandb.Image(str(file)) for name, file in images.items()})
