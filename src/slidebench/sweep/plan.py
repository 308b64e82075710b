"""Planning: validate a setting, pack its features, fix its splits and name its runs.

A job reads only its plan, the files that the plan names and the store, so editing a table or a
YAML file during a sweep changes nothing.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mil.cohort.splits import TUNE, Fold, Split
from mil.errors import InputError
from mil.files import digest, slug, write_json
from mil.tasks.base import Task
from mil.training.recipe import Recipe, Schedule
from slidebench import runs
from slidebench.config import Config, build, path
from slidebench.inputs import Data, Inputs, located
from slidebench.sweep import tuning
from slidebench.sweep.grid import SPEED_KEYS, Setting, result_settings


@dataclass(frozen=True)
class Plan:
    """One setting on one cohort."""

    setting: Setting
    config: Config
    data: Data
    labels: Config  # what metrics.json says about every run of it
    splits: dict[str, str]  # by fold, the digest of `roles`
    roles: dict[str, str]  # by digest, a letter per slide: t(rain), h(eld out) or . (unused)

    def save(self, folder: Path, **machine: Any) -> Path:
        slides, entries = self.data.cohort.slides, self.data.bags.entries
        data = (
            folder / f"data-{self.labels['data_digest']}-{digest(sorted({e.segment for e in entries}))}.json"
        )
        if not data.exists():
            write_json(
                data, {"slides": slides.to_dict("list"), "entries": [entry.to_json() for entry in entries]}
            )
        for name, letters in self.roles.items():
            if not (folder / f"split-{name}.json").exists():
                write_json(folder / f"split-{name}.json", letters)
        content = {
            "config": self.config,
            "labels": self.labels,
            "splits": self.splits,
            "data": data.name,
            **machine,
        }
        file = folder / f"plan-{digest(repr(content))}.json"
        write_json(file, content, durable=False)
        return file


def run_folder(output_dir: Path, labels: Config, split: str, fold: Fold, seed: int) -> Path:
    identity = digest(runs.FORMAT_VERSION, labels["data_digest"], labels["setting_digest"], split, fold, seed)
    names = (slug(labels[key]) for key in ("dataset", "encoder", "aggregator"))
    return output_dir.joinpath("runs", *names, f"fold-{fold}-seed-{seed}-{identity}")


def recipe(config: Config, seed: int) -> Recipe:
    try:
        trainer = {key: value for key, value in config["trainer"].items() if key not in SPEED_KEYS}
        return Recipe(**trainer, schedule=Schedule(**config["optimizer"]), seed=seed)
    except TypeError as error:
        raise InputError(
            f"Unknown trainer or optimizer setting: {error}. `slidebench train --help` lists them."
        ) from error


class Planner:
    def __init__(self, output_dir: Path) -> None:
        self.output_dir, self.inputs = output_dir, Inputs(output_dir)
        self._data: dict[str, tuple[Data, Config]] = {}
        self._roles: dict[str, str] = {}

    @cached_property
    def _finished(self) -> list[runs.Run]:
        return runs.finished(self.output_dir / "runs")

    def plan(self, setting: Setting) -> Plan:
        config = copy.deepcopy(setting.config)
        if path(config["output_dir"], "output_dir", "multirun") != self.output_dir:
            raise InputError("A sweep has one output_dir. Give a single value.")
        for seed in setting.seeds:
            recipe(config, seed)
        config["dataset"], config["output_dir"] = located(config["dataset"]), str(self.output_dir)
        task, split = build(config["task"], Task), build(config["split"], Split)  # type: ignore[type-abstract]
        data, labels = self._load(config, task)
        scheme = digest(split.identity())
        labels = labels | {
            "aggregator": str(config["aggregator"]["name"]),
            "split": config["split"]["name"],
            "scheme_digest": scheme,
        }
        candidates = self._apply_tuning(config, setting, labels) if config["tuned"] else 0
        changes = _changes(config, setting)
        words = ["tuned"] * bool(candidates) + [f"{key}={value}" for key, value in changes.items()]
        labels |= {
            "family": config["aggregator"].get("family", "other"),
            "setting": " ".join(words),
            "changes": changes,
            "tuned": candidates,
            "purpose": config["purpose"],
            "setting_digest": digest(result_settings(config), scheme, candidates, config["purpose"]),
        }
        letters = {str(fold): self._letters(data, labels, task, split, fold) for fold in setting.folds}
        splits = {fold: digest(labels["patients_digest"], text) for fold, text in letters.items()}
        return Plan(
            setting, config, data, labels, splits, {splits[fold]: text for fold, text in letters.items()}
        )

    def _load(self, config: Config, task: Task) -> tuple[Data, Config]:
        key = digest(repr(config["dataset"]), config["encoder"]["name"], config["task"])
        if key not in self._data:
            listed = task.parse(self.inputs.cohort(config["dataset"], task.columns))
            task.strata(listed)  # a hopeless table is refused before its features are packed
            data = self.inputs.data(listed, config["dataset"], config["encoder"]["name"])
            self.inputs.tell(data.cohort)
            cohort = data.cohort.with_slides(data.cohort.slides.assign(stratum=task.strata(data.cohort)))
            labels = {
                "dataset": cohort.name,
                "encoder": data.encoder,
                "task": task.name,
                "metric": task.metric,
                "chance": task.chance,
                "synthetic": cohort.synthetic,
                "numeric_label": "label" in cohort.slides and cohort.slides.label.dtype == float,
                "tcga": cohort.from_tcga,
                "cohort_digest": listed.digest(task.columns),
                "patients_digest": cohort.digest(()),
                "data_digest": digest(cohort.digest(task.columns), data.bags.digest()),
            }
            self._data[key] = replace(data, cohort=cohort), labels
        return self._data[key]

    def _apply_tuning(self, config: Config, setting: Setting, labels: Config) -> int:
        if TUNE in setting.folds:
            raise InputError("tuned=true is for the scored folds. Leave it out with fold=tune.")
        like = {key: labels[key] for key in ("data_digest", "scheme_digest", "aggregator", "task")}
        best, candidates = tuning.winner(self._finished, like, _changes(config, setting))
        for key, value in best.items():
            *parents, leaf = key.split(".")
            node = config
            for parent in parents:
                node = node.setdefault(parent, {})
            node[leaf] = value
        return candidates

    def _letters(self, data: Data, labels: Config, task: Task, split: Split, fold: Fold) -> str:
        key = digest(id(data), labels["scheme_digest"], repr(fold))
        if key not in self._roles:
            slides = data.cohort.slides
            roles = split.roles(slides, fold)
            task.fit(slides[roles == "train"], slides)
            self._roles[key] = "".join(np.select([roles == "train", roles == "test"], ["t", "h"], "."))
        return self._roles[key]


def _changes(config: Config, setting: Setting) -> Config:
    return {
        key: value
        for key, value in result_settings(config).items()
        if setting.defaults.get(key) != value and not key.endswith(".name")
    }
