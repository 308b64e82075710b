"""`slidebench evaluate`: retrieval on the chosen cohorts, and a comparison of all finished runs."""

from dataclasses import replace
from pathlib import Path

import yaml

from mil.errors import InputError
from retrieval.corpus import Unavailable
from slidebench import runs, tracking
from slidebench.config import CONF, Config, path, typed_overrides
from slidebench.console import say
from slidebench.inputs import Inputs
from slidebench.report import aggregation, retrieval
from slidebench.report.page import Report
from slidebench.study.study import Study, run_study


def main(config: Config) -> None:
    output_dir = path(config["output_dir"], "output_dir", "multirun")
    logger = tracking.decided(config["logger"])
    report = Report()
    finished = [run for run in runs.finished(output_dir / "runs") if run.metrics["purpose"] == "benchmark"]
    studies = _studies(config, finished, output_dir, report) if config.get("methods") else []
    if not studies and not finished:
        raise InputError(
            f"There is nothing to evaluate: no methods, and no finished runs in {output_dir / 'runs'}. Train"
            " some first."
        )
    aggregation.add(report, finished, output_dir)
    retrieval.add(report, studies)
    page = report.write(output_dir / "report")
    with tracking.tracked(
        logger, output_dir, job_type="evaluate", name="evaluate", group="evaluate"
    ) as tracker:
        tracker.use(lambda run: tracking.log_report(run, report.shareable(), report.images(page.parent)))
    for finding in report.findings:
        say(finding.text)
    tracking.say_how_to_sync(logger, output_dir)
    say(f"Report: {page}")


def _studies(config: Config, finished: list[runs.Run], output_dir: Path, report: Report) -> list[Study]:
    inputs, studies = Inputs(output_dir), []
    lenient = not any(override.startswith("methods=") for override in typed_overrides(["methods"]))
    chosen = not config["dataset"].get("from_runs") or config["dataset"]["table"] is not None
    for name, settings in ({"": config} if chosen else _trained_cohorts(config, finished)).items():
        try:
            study = run_study(inputs, settings, output_dir, lenient)
        except (InputError, Unavailable) as error:
            problem = f"Retrieval is not available{' for ' + name if name else ''}: {error}"
            if name and lenient:  # nobody asked for this cohort by name, and its runs can still be compared
                report.find(problem, caution=True)
                continue
            raise (
                error
                if isinstance(error, InputError)
                else InputError(f"{problem}. Check dataset.label and dataset.where.")
            ) from None
        studies.append(replace(study, cohort=replace(study.cohort, name=name or study.cohort.name)))
    return studies


def _trained_cohorts(config: Config, finished: list[runs.Run]) -> dict[str, Config]:
    """The settings for each cohort and encoder that has runs, by name. Typed settings apply to them all."""
    keys = {
        override.partition("=")[0].lstrip("+").split(".")[1]
        for override in typed_overrides(["dataset"])
        if override.startswith("dataset.")
    }
    typed = {key: config["dataset"][key] for key in keys}
    if not finished:
        demo = yaml.safe_load((CONF / "dataset" / "demo.yaml").read_bytes())
        return {"": config | {"dataset": config["dataset"] | demo | typed}}
    ordered = sorted(finished, key=lambda run: run.metrics["finished"])
    newest = {
        (run.metrics["dataset"], run.metrics["encoder"]): run
        for run in ordered
        if not run.metrics.get("numeric_label")
    }
    cohorts = {}
    for (name, encoder), run in sorted(newest.items()):
        several = sum(other == name for other, _ in newest) > 1 and not config["encoder"]["name"]
        own = {
            "dataset": run.config["dataset"] | typed,
            "encoder": config["encoder"] if config["encoder"]["name"] else run.config["encoder"],
        }
        cohorts[f"{name} ({encoder})" if several else name] = config | own
    return cohorts
