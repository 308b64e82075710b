"""Running the retrieval benchmark on one cohort."""

import functools
from dataclasses import dataclass
from pathlib import Path

from mil.cohort.cohort import Cohort
from mil.errors import InputError, listing
from retrieval.benchmark import search
from retrieval.corpus import exclusions, searchable
from retrieval.results import Results
from slidebench import commandline
from slidebench.config import Config
from slidebench.console import counting, duration, say
from slidebench.inputs import Inputs, located
from slidebench.study import methods
from slidebench.study.sharding import share_out
from slidebench.study.supervised import train_models


@dataclass(frozen=True)
class Study:
    cohort: Cohort
    results: Results
    baseline: str
    skipped: dict[str, str]  # why, by method


def run_study(inputs: Inputs, config: Config, output_dir: Path, lenient: bool) -> Study:
    """`lenient` lists the methods that cannot run, or would take too long, in place of stopping."""
    dataset = config["dataset"]
    cohort = inputs.cohort(dataset, ("label",))
    choices, skipped = methods.choose(inputs, config, lenient)
    cohort = searchable(methods.shared_slides(cohort, choices, dataset["skip_missing"]))
    cohort, pipelines = methods.bind(
        inputs, cohort, choices, lambda *which: functools.partial(train_models, output_dir, *which)
    )
    inputs.tell(cohort)
    for name, pipeline in list(pipelines.items()):
        seconds = pipeline.method.seconds(pipeline.corpus)
        zero_shot = sum(not other.method.supervised for other in pipelines.values())
        if lenient and config["max_seconds"] is not None and seconds > config["max_seconds"]:
            where = commandline.cohort_overrides(located(dataset), config["encoder"]["name"])
            again = commandline.command(
                "evaluate",
                *where,
                f"output_dir={commandline.value(str(output_dir))}",
                f"methods=[mean,{name}]",
            )
            skipped[name] = f"it would take about {duration(seconds)} on two cores. Run it with: {again}"
        elif lenient and pipeline.method.combines and zero_shot < 2:
            skipped[name] = "it needs two zero-shot methods"
        else:
            continue
        del pipelines[name]
    if not pipelines:
        raise InputError(
            "Every method would take longer than max_seconds. Raise it, or name the methods to run."
        )
    baseline = config["baseline"] or next(name for name in ("titan", "mean", *pipelines) if name in pipelines)
    if baseline not in pipelines:
        raise InputError(
            f"baseline={baseline} is not among the methods evaluated: {listing(pipelines, 30)}. Choose one of"
            " them."
        )
    for name, reason in skipped.items():
        say(f"{cohort.name}: did not run {name}: {reason}")
    searches, barred = [], exclusions(cohort.slides)
    for pipeline in pipelines.values():
        pipeline.method.prepare(pipeline.corpus, barred)
    for choice in choices:
        if choice.name in pipelines:
            share_out(choice.node, pipelines[choice.name], output_dir, config["barcode_device"])
    for name, pipeline in pipelines.items():
        with counting(f"Searching {cohort.name} with {name}", len(cohort)) as advance:
            searches.append(search(pipeline, barred, advance))
    return Study(cohort, Results(cohort.slides, searches), baseline, skipped)
