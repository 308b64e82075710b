"""`slidebench index`: make an archive, add a cohort's slides to it, or remove some."""

import functools
from pathlib import Path

import pandas as pd

from mil.cohort.cohort import UNKNOWN, Cohort
from mil.cohort.values import key, slide_name
from mil.errors import InputError, count, listing
from mil.features.formats import require_alike
from retrieval.archive.shelf import Fit, Learnt
from retrieval.archive.storage import Archive, opened
from retrieval.corpus import Unavailable, exclusions, searchable
from retrieval.methods.base import Pipeline
from slidebench.config import Config, path, typed_overrides
from slidebench.console import counting, say
from slidebench.figures.layout import card
from slidebench.inputs import Inputs
from slidebench.study import methods
from slidebench.study.supervised import train_models


def main(config: Config) -> None:
    file, dataset = path(config["index"], "index", "archive.idx"), config["dataset"]
    removed = config["remove"] if isinstance(config["remove"], list) else [config["remove"]]
    adding = dataset["table"] is not None or dataset.get("generate")
    if not adding and not (removed and file.exists()):
        raise InputError(
            "Name the slides to add with dataset.table and dataset.features, or to remove from an archive"
            " with remove=[ID]."
        )
    with opened(file, writing=True) as archive:
        archive.remove(slide_name(str(slide)) for slide in removed)
        if adding:
            _add(archive, config)
        held, names = len(archive.slides()), listing(archive.methods(), 30)
    say(f"{file} holds {count(held, 'slide')}, for {names}.")


def _add(archive: Archive, config: Config) -> None:
    output_dir, about = path(config["output_dir"], "output_dir", "multirun"), archive.methods()
    inputs, nodes = Inputs(output_dir), _nodes(config, about)
    cohort = inputs.cohort(config["dataset"], ("label",))
    choices, _ = methods.choose(inputs, config | {"methods": nodes}, lenient=False)
    if (
        any(choice.method.combines for choice in choices)
        and len({choice.folder for choice in choices} - {None}) > 1
    ):
        raise InputError(
            "A query is one feature file, so an archive can combine only methods that read the same features."
        )
    cohort = methods.shared_slides(cohort, choices, config["dataset"]["skip_missing"])
    cohort, pipelines = methods.bind(inputs, cohort, choices)
    inputs.tell(cohort)
    fits = {name: archive.fits(name) for name in about} or _learn(inputs, cohort, choices, output_dir)
    codes = {}
    for name, pipeline in pipelines.items():
        bags = pipeline.corpus.bags
        if about:
            require_alike(f"The slides for {name}", bags.width, bags.provenance, about[name])
        with counting(f"Encoding slides for {name}", 1):
            codes[name] = pipeline.method.stored(bags, Learnt(fits.get(name, []), methods.embedder))
        if not about:
            node = {setting: value for setting, value in nodes[name].items() if setting != "features"}
            facts = {"node": node, "width": bags.width, "provenance": bags.provenance}
            archive.add_method(name, facts, fits.get(name, []), next(iter(codes[name]), None))
    # Tiles say more about a slide than an embedding does.
    choice = min(
        (choice for choice in choices if choice.folder), key=lambda choice: choice.method.reads_embeddings
    )
    assert choice.folder
    bags, folder = pipelines[choice.name].corpus.bags, choice.folder
    slides = _rows(cohort, pipelines[choice.name], archive.slides())
    files = (folder.file(str(folder.name_of(slide))).path for slide in slides.slide_id)
    archive.add(
        slides, codes, (card(file, bags[row], bags.entries[row].about) for row, file in enumerate(files))
    )


def _nodes(config: Config, about: Config) -> Config:
    """An archive keeps the methods that it was made with."""
    typed = config.get("methods") or {}
    if not about:
        return dict(typed)
    if not typed_overrides(["methods"]):
        return {name: about[name]["node"] for name in about}
    if {name: methods.method_of(node) for name, node in typed.items()} != {
        name: methods.method_of(about[name]["node"]) for name in about
    }:
        raise InputError(
            f"This archive was made for {listing(about, 30)}, and every slide needs the same methods and"
            " settings. Leave `methods` out, or make another archive."
        )
    return dict(typed)


def _learn(
    inputs: Inputs, cohort: Cohort, choices: list[methods.Choice], output_dir: Path
) -> dict[str, list[Fit]]:
    """Supervised methods learn from the slides and folds that `evaluate` would use."""
    if not any(choice.method.supervised for choice in choices):
        return {}
    try:
        cohort, pipelines = methods.bind(
            inputs,
            searchable(cohort),
            choices,
            lambda *which: functools.partial(train_models, output_dir, *which),
        )
    except Unavailable as reason:
        raise InputError(
            f"A supervised method has nothing to learn from: {reason}. Add slides or use mean."
        ) from None
    barred, fits = exclusions(cohort.slides)[:2], {}
    for name, pipeline in pipelines.items():
        pipeline.method.prepare(pipeline.corpus, barred)
        fits[name] = pipeline.method.learn(pipeline.corpus, barred)
    return fits


def _rows(cohort: Cohort, pipeline: Pipeline, held: pd.DataFrame) -> pd.DataFrame:
    """The cohort's rows, in the spellings that the archive already uses."""
    slides = cohort.slides.assign(
        organ=cohort.slides.get("organ", "all"),
        site=cohort.slides.get("site", UNKNOWN),
        digest=[entry.features_digest for entry in pipeline.corpus.bags.entries],
        synthetic=int(cohort.synthetic),
    )
    for column in ("patient_id", "label", "organ", "site"):
        spellings = {key(text): text for text in held[column].unique()}
        slides[column] = [spellings.get(key(text), text) for text in slides[column]]
    before = slides.slide_id.map(held.set_index("slide_id").patient_id)
    if (clashes := slides.slide_id[before.notna() & (before != slides.patient_id)]).size:
        raise InputError(
            f"The archive holds {listing(clashes)} under another patient, so nothing was changed. "
            "Rename the new slides, or first take the old ones out with remove=[ID]."
        )
    say(f"Adding {count(int(before.isna().sum()), 'slide')} and updating {before.notna().sum():,}.")
    return slides
