"""From the `methods` settings to methods bound to their features."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mil.cohort.cohort import Cohort
from mil.errors import InputError
from mil.features.bags import Bags, with_files
from mil.features.folders import FeatureFolder, embedding_folders
from mil.features.tiles import Tiles
from retrieval.corpus import Corpus, Unavailable
from retrieval.methods.base import Method, Pipeline
from retrieval.methods.vectors import Embedding
from slidebench.config import Config, build, path
from slidebench.inputs import Inputs, encoder_name

_WHERE = ("features", "encoder", "tile_encoder")  # a method's keys that say what it reads


@dataclass(frozen=True)
class Choice:
    name: str
    method: Method
    node: Config
    folder: FeatureFolder | None = None  # None for a method that combines others


def method_of(node: Config) -> Method:
    """With no `_target_`, a folder of slide embeddings."""
    settings = {key: value for key, value in node.items() if key not in _WHERE}
    return build({"_target_": f"{Embedding.__module__}.Embedding"} | settings, Method)  # type: ignore[type-abstract]


def choose(inputs: Inputs, config: Config, lenient: bool) -> tuple[list[Choice], dict[str, str]]:
    """The methods with their folders. If `lenient`, also any other slide embeddings, and why some cannot run."""
    dataset, nodes = config["dataset"], dict(config.get("methods") or {})
    if lenient:
        nodes |= {name: {} for name in embedding_folders(inputs.root(dataset)) if name not in nodes}
    choices, skipped, problems = [], {}, []
    for name, node in nodes.items():
        method = method_of(node)
        try:
            folder = (
                None if method.combines else inputs.folder(dataset, _root(inputs, config, name, method, node))
            )
            choices.append(Choice(name, method, node, folder))
        except InputError as error:
            if not lenient or node.get("features"):
                raise InputError(f"Method {name}: {error}") from error
            absent = method.reads_embeddings and not inputs.root(dataset, name).exists()
            skipped[name] = (
                f"no slide embeddings in {inputs.root(dataset).name}/{name}" if absent else str(error)
            )
            problems += [] if absent else [error]
    if not any(choice.folder for choice in choices):
        raise (
            problems[0]
            if problems
            else InputError("None of these methods reads features. Add one, such as mean.")
        )
    return choices, skipped


def _root(inputs: Inputs, config: Config, name: str, method: Method, node: Config) -> Path:
    if node.get("features") is not None:
        return path(node["features"], f"methods.{name}.features", "folder")
    own = name if method.reads_embeddings else node.get("encoder") or config["encoder"]["name"]
    return inputs.root(config["dataset"], own)


def shared_slides(cohort: Cohort, choices: list[Choice], skip_missing: bool) -> Cohort:
    """The slides that every method has. A slide that none has is a mistake, unless `skip_missing`."""
    folders = list(dict.fromkeys(choice.folder for choice in choices if choice.folder))
    nowhere = cohort.slides.slide_id.map(lambda slide: not any(folder.name_of(slide) for folder in folders))
    if nowhere.any():
        with_files(cohort, folders[0], skip_missing)
    for folder in folders:
        cohort = with_files(cohort, folder, skip_missing=True)
    return cohort


def bind(
    inputs: Inputs,
    cohort: Cohort,
    choices: list[Choice],
    trainer: Callable[[Cohort, Choice], Any] | None = None,
) -> tuple[Cohort, dict[str, Pipeline]]:
    """Pack each folder once. Methods that combine others come last, and see the rest as their peers."""
    if not len(cohort):
        raise Unavailable("no organ has two diagnoses with four patients or more each")
    packed: dict[FeatureFolder, Bags] = {}
    for folder in dict.fromkeys(choice.folder for choice in choices if choice.folder):
        packed[folder] = inputs.bags([str(folder.name_of(slide)) for slide in cohort.slides.slide_id], folder)
        cohort = cohort.linked([entry.features_digest for entry in packed[folder].entries])
    pipelines: dict[str, Pipeline] = {}
    for choice in sorted(choices, key=lambda choice: choice.method.combines):
        bags = packed[choice.folder] if choice.folder else next(iter(packed.values()))
        if choice.method.reads_embeddings and bags.sizes().max() > 1:
            raise InputError(
                f"Method {choice.name} expects one vector per slide, but its files hold up to"
                f" {bags.sizes().max():,} tiles. Point methods.{choice.name}.features at slide embeddings, or"
                " use mean."
            )
        corpus = Corpus(cohort.slides, bags, pipelines, trainer(cohort, choice) if trainer else None)
        encoder = choice.node.get("tile_encoder") or (
            encoder_name(bags, choice.folder) if choice.folder else "several"
        )
        pipelines[choice.name] = Pipeline(choice.name, choice.method, corpus, encoder)
    return cohort, pipelines


def embedder(checkpoint: bytes) -> Callable[[Tiles], np.ndarray]:
    from slidebench.model import Model

    model = Model.load(io.BytesIO(checkpoint))
    return lambda tiles: model.aggregator(model.bag(tiles)).embedding.cpu().numpy()
