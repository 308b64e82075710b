"""Commands for the user to copy. Their text stays text for the shell and for Hydra."""

import re
import shlex
from typing import Any

import yaml

from slidebench.config import CONF, Config, quoted


def value(item: Any) -> str:
    """A value in Hydra's override grammar."""
    if isinstance(item, dict):
        keys = (re.sub(r"([\\ ,:=()\[\]{}])", r"\\\1", str(key)) for key in item)
        return "{" + ",".join(f"{key}:{value(inner)}" for key, inner in zip(keys, item.values())) + "}"
    if isinstance(item, list):
        return "[" + ",".join(map(value, item)) + "]"
    if not isinstance(item, str):
        return "null" if item is None else str(item).lower()
    plain = re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_./-]*", item) and item.lower() not in (
        "null",
        "true",
        "false",
        "nan",
        "inf",
    )
    return item if plain else quoted(item)


def cohort_overrides(dataset: Config, encoder: str | None) -> list[str]:
    defaults = yaml.safe_load((CONF / "common.yaml").read_bytes())["dataset"]
    choice = "demo" if dataset.get("generate") else "custom"
    defaults |= yaml.safe_load((CONF / "dataset" / f"{choice}.yaml").read_bytes())
    changed = [f"dataset.{key}={value(dataset[key])}" for key in defaults if dataset[key] != defaults[key]]
    return [f"dataset={choice}", *changed, *([f"encoder={encoder}"] if encoder else [])]


def command(name: str, *overrides: str) -> str:
    return shlex.join(["slidebench", name, *overrides])
