"""Training one planned run, and writing its folder."""

import functools
import os
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml

from mil.aggregators.base import Aggregator
from mil.cohort.splits import Fold
from mil.csvfile import write_csv
from mil.errors import InputError
from mil.features.bags import Bags, open_cache
from mil.features.store import Entry
from mil.files import atomic, read_json, write_json, write_text
from mil.precision import choose_device
from mil.tasks.base import Task
from mil.training.cost import step_costs
from mil.training.fit import History, fit
from mil.training.resident import Resident
from slidebench import runs
from slidebench.config import Config, build
from slidebench.sweep.plan import recipe
from slidebench.tracking import Tracker, tracked

_LIBRARIES = (
    "slidebench",
    "torch",
    "lightning",
    "torchmetrics",
    "torch-geometric",
    "numpy",
    "pandas",
    "hydra-core",
)
_PUBLIC_LABELS = (
    "dataset",
    "encoder",
    "aggregator",
    "family",
    "task",
    "split",
    "setting",
    "synthetic",
    "purpose",
)


@functools.lru_cache(maxsize=1)
def _data(file: Path, stage: str | None) -> tuple[pd.DataFrame, Bags]:
    saved = read_json(file)
    entries = [Entry.from_json(fields) for fields in saved["entries"]]
    store, cache = open_cache(file.parents[1])
    if stage is not None:
        if "$" in (folder := os.path.expandvars(stage)):
            raise InputError(f"cluster.stage={stage} names a variable that is not set on {platform.node()}.")
        store = store.copied(entries, Path(folder).expanduser() / "slidebench-store")
    return pd.DataFrame(saved["slides"]), Bags(store, cache, entries)


@functools.lru_cache(maxsize=1)
def _resident(data: str, reserve: int) -> Resident:
    """A worker keeps one cohort on its GPU at a time."""
    return Resident(reserve)


def train_run(plan: Config, plans: Path, folder: Path, fold: Fold, seed: int, slot: int) -> None:
    config, labels = plan["config"] | {"fold": fold, "seed": seed}, plan["labels"]
    named = {key: labels[key] for key in _PUBLIC_LABELS} | {"fold": fold, "seed": seed}
    with tracked(
        config["logger"],
        Path(config["output_dir"]),
        job_type="tune" if fold == "tune" else "train",
        group=_group(labels, fold),
        name=f"{labels['aggregator']} fold {fold} seed {seed}",
        config=named | {"config": _public(config)},
    ) as tracker:
        _train(
            plan | {"config": config},
            plans,
            folder,
            choose_device(config["trainer"]["accelerator"], slot),
            tracker,
        )


def _group(labels: Config, fold: Fold) -> str:
    """Folds and seeds share a group; nothing else does."""
    usual = ("classification", "mccv", "")
    extras = [labels[key] for key in ("task", "split", "setting") if labels[key] not in usual] + ["tune"] * (
        fold == "tune"
    )
    name = "/".join([labels["dataset"], labels["encoder"], labels["aggregator"], *extras])
    return name if len(name) <= 128 else f"{name[:111]}~{labels['setting_digest']}"


def _public(config: Config) -> Config:
    """The resolved config without paths, and without filters, which may hold ids."""
    columns = ("slide", "patient", "label", "organ", "site", "time", "event", "censored", "generate")
    return {
        "dataset": {key: value for key, value in config["dataset"].items() if key in columns},
        "encoder": {"name": config["encoder"]["name"]},
        "split": {key: value for key, value in config["split"].items() if key != "path"},
        **{
            key: config[key]
            for key in ("aggregator", "task", "optimizer", "trainer", "fold", "seed", "tuned")
        },
    }


def _train(plan: Config, plans: Path, folder: Path, device: torch.device, tracker: Tracker) -> None:
    config, labels = plan["config"], plan["labels"]
    slides, bags = _data(plans / plan["data"], config["cluster"]["stage"])
    split = plan["splits"][str(config["fold"])]
    letters = np.array(list(read_json(plans / f"split-{split}.json")))
    roles = np.select([letters == "t", letters == "h"], ["train", "test"], "")
    task = build(config["task"], Task)  # type: ignore[type-abstract]
    torch.set_num_threads(plan["threads"])
    logged, reported = 0, 0.0

    def report(history: History, seconds: float) -> None:
        nonlocal logged, reported
        tracker.use(lambda run: [run.log(row, step=row["epoch"]) for row in history[logged:]])
        logged = len(history)
        if time.monotonic() - reported > 1:
            reported = time.monotonic()
            progress = {"epoch": len(history), "epochs": config["trainer"]["max_epochs"], "seconds": seconds}
            write_json(folder / runs.PROGRESS, progress, durable=False)

    resume = folder / "resume.ckpt"
    model = functools.partial(build, config["aggregator"], Aggregator)
    resident = device.type == "cuda" and config["trainer"]["resident"]
    fitted = fit(
        model,
        task,
        recipe(config, config["seed"]),
        slides,
        bags,
        roles,
        device,
        resume,
        config["trainer"]["checkpoint_seconds"],
        report,
        _resident(plan["data"], plan["gpu_reserve"]) if resident else None,
    )
    results = {
        "parameters": sum(parameter.numel() for parameter in fitted.model.parameters()),
        "precision": fitted.precision,
        "train_seconds": round(fitted.seconds, 3),
        **{f"{role}_patients": int(slides.patient_id[roles == role].nunique()) for role in ("train", "test")},
        **task.scores(fitted.predictions),
    }
    tracker.use(lambda run: run.summary.update(results))
    checkpoint = {
        "format_version": runs.FORMAT_VERSION,
        "state_dict": dict(fitted.model.state_dict()),
        **{key: config[key] for key in ("aggregator", "task")},
        "task_state": task.state,
        "bags": config["trainer"]["bags"],
        "width": bags.width,
        "provenance": bags.provenance,
        "trained_on": [bags.entries[row].features_digest for row in np.flatnonzero(roles == "train")],
    }
    with atomic(folder / "model.ckpt") as temporary, temporary.open("wb") as file:
        torch.save(checkpoint, file)
    write_csv(folder / "split.csv", slides[["slide_id", "patient_id"]].assign(role=roles)[roles != ""])
    write_csv(folder / "predictions.csv", fitted.predictions)
    write_csv(folder / "history.csv", fitted.history)
    sizes, slide_counts = np.unique(bags.sizes(), return_counts=True)
    steps = step_costs(
        fitted.model, task, slides, bags, device, fitted.precision, config["trainer"]["max_tiles"]
    )
    write_json(
        folder / "cost.json", {"steps": steps, "tiles": sizes.tolist(), "slides": slide_counts.tolist()}
    )
    write_text(
        folder / "config.yaml",
        yaml.safe_dump(config | _environment(device), sort_keys=False, allow_unicode=True),
    )
    identity = {
        "format_version": runs.FORMAT_VERSION,
        "digest": folder.name.rpartition("-")[2],
        "split_digest": split,
    }
    which = {"fold": config["fold"], "seed": config["seed"], "finished": time.time()}
    write_json(
        folder / runs.METRICS, labels | which | results | task.notes(fitted.predictions) | identity, indent=1
    )
    for leftover in (resume, folder / runs.FAILURE, *folder.glob(".*.partial")):
        leftover.unlink(missing_ok=True)


def _environment(device: torch.device) -> dict[str, Any]:
    processor = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else torch.cpu.get_capabilities().get("cpu_name")
    )
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "hardware": {"device": processor, "threads": torch.get_num_threads(), "system": platform.platform()},
    }
