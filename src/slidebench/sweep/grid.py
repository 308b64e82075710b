"""From overrides to the distinct settings of a sweep. Each is composed once, for all its folds and seeds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from slidebench.config import Config, flat, plain

# The settings that, with the data, the split and the seed, decide a run's result.
RESULT_GROUPS = ("aggregator", "task", "split", "optimizer", "trainer")
SPEED_KEYS = ("accelerator", "resident", "threads", "checkpoint_seconds")


@dataclass(frozen=True)
class Setting:
    config: Config
    defaults: Config  # flat: the result's settings with the same choice of YAML files and nothing typed
    folds: list[Any]
    seeds: list[Any]


def result_settings(config: Config) -> Config:
    """Flat, with 1.0 and 1 as one value. A split's file counts by its content, elsewhere."""
    left_out = {"split.path", "aggregator.family", *(f"trainer.{key}" for key in SPEED_KEYS)}
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in flat({group: config[group] for group in RESULT_GROUPS}).items()
        if key not in left_out
    }


def expand(loader: ConfigLoader, arguments: list[str]) -> Iterator[Setting]:
    overrides = OverridesParser.create(config_loader=loader).parse_overrides(arguments)
    axes = {
        override.key_or_group: list(override.sweep_iterator())
        if override.is_discrete_sweep()
        else [override.value()]
        for override in overrides
        if override.key_or_group in ("fold", "seed")
    }
    others = [override for override in overrides if override.key_or_group not in axes]
    defaults: dict[tuple[str, ...], Config] = {}
    for combination in BasicSweeper.split_arguments(others, None)[0]:
        composed = loader.load_configuration("train", list(combination), RunMode.RUN)
        config = plain(composed)
        picked = composed.hydra.runtime.choices
        config["aggregator"].setdefault("name", picked["aggregator"])
        config["split"].setdefault("name", picked["split"])
        config["encoder"].setdefault("name", picked["encoder"])
        choices = tuple(f"{group}={picked[group]}" for group in ("aggregator", "task", "split"))
        if choices not in defaults:
            defaults[choices] = result_settings(
                plain(loader.load_configuration("train", list(choices), RunMode.RUN))
            )
        folds, seeds = (axes.get(axis, [config[axis]]) for axis in ("fold", "seed"))
        yield Setting(config, defaults[choices], folds, seeds)
