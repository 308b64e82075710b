"""The report's half on aggregators."""

from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd

from mil.errors import count, listing
from mil.tasks.base import Task
from slidebench import commandline, runs
from slidebench.config import build
from slidebench.figures import aggregation as figures
from slidebench.figures.predictions import drawings
from slidebench.figures.style import metric_name
from slidebench.report.page import Report, Section
from slidebench.report.words import pretraining_caution, titled
from slidebench.stats import aggregation as stats
from slidebench.stats.basic import ALPHA

_NAMES = ["dataset", "encoder", "aggregator"]
_CONTEXT = ["task", "split", "setting", "synthetic"]
_SUMMARY = [
    *_NAMES,
    "folds",
    "metric",
    "mean",
    "sd",
    "ci_low",
    "ci_high",
    *_CONTEXT,
    "runs",
    "undefined",
    "parameters",
    "train_seconds",
]
_TESTS = [*_NAMES, "baseline", *stats.TEST_COLUMNS, *_CONTEXT]


def add(report: Report, finished: list[runs.Run], output_dir: Path) -> None:
    report.save("aggregators", pd.DataFrame(columns=_SUMMARY))
    report.save("aggregator_tests", pd.DataFrame(columns=_TESTS))
    scored = stats.scored(finished)
    if len(scored):
        for _, study in sorted(
            scored.groupby(stats.STUDY), key=lambda pair: (pair[1].synthetic.iloc[0], pair[0])
        ):
            _study(report, study, output_dir)
        _ranks(report, scored)
    elif finished:
        report.find(
            "Only tuning runs are finished, and they enter no comparison. Train the scored folds with"
            " tuned=true.",
            caution=True,
        )
    unfinished = Counter(
        "/".join(folder.parts[-4:-1]) for folder, done in runs.folders(output_dir / "runs") if not done
    )
    if unfinished:
        which = listing(f"{name} ({number})" for name, number in unfinished.items())
        report.find(
            f"Unfinished or failed, and left out: {count(unfinished.total(), 'run')} of {which}. Repeat the"
            " train command to finish.",
            caution=True,
        )


def _study(report: Report, study: pd.DataFrame, output_dir: Path) -> None:
    """One dataset, task and split scheme."""
    first = study.iloc[0]
    details = [
        part
        for part in (first.task, first.split, first.split_setting)
        if part not in ("classification", "mccv", "")
    ]
    name, stem = titled(first.dataset, first.synthetic, details), "/".join([first.dataset, *details])
    metric, folds = metric_name(first.metric), stats.by_fold(study)
    summary, tests, encoders = stats.summary(study), stats.aggregator_tests(study), stats.encoder_tests(study)
    report.save("aggregators", summary[_SUMMARY])
    report.save("aggregator_tests", tests[[*_TESTS, "baseline_setting"]])
    section = report.section(f"Aggregators on {name}")
    for encoder, own in summary.groupby("encoder"):
        where = name if summary.encoder.nunique() == 1 else f"{name} with {encoder}"
        report.find(verdict(where, own, tests[tests.encoder == encoder]))
        if not (own.aggregator == stats.BASELINE).any():
            _suggest_baseline(section, study[study.encoder == encoder], output_dir)
    _cautions(report, name, study, summary)
    caption = (
        f"{metric} of each fold, with seeds averaged. The dotted line is AB-MIL's mean. Stars: better than"
        " AB-MIL after Holm's correction (* 0.05, ** 0.01, *** 0.001)."
    )
    report.figure(
        section,
        f"{first.metric}/{stem}",
        f"{metric} on {name}",
        caption,
        partial(figures.boxes, folds, tests),
    )
    shown = ["encoder", "aggregator", "setting"]
    section.table(
        summary.sort_values(["encoder", "mean"], ascending=[True, False]).assign(
            model_MB=lambda table: table.parameters * 4 / 1e6
        )[[*shown, "folds", "mean", "sd", "ci_low", "ci_high", "parameters", "model_MB", "train_seconds"]],
        f"{metric} over folds, with 95% intervals corrected for the folds' overlap, beside size and median"
        " time.",
    )
    section.table(
        tests[[*shown, "baseline_setting", *stats.TEST_COLUMNS]],
        "One-sided tests against AB-MIL. p holm gives the verdict; p paired ignores the folds' overlap.",
    )
    if len(encoders):
        report.save("encoder_tests", encoders[_TESTS])
        report.find(_encoder_verdict(name, encoders))
        section.table(
            encoders[[*shown, "baseline", *stats.TEST_COLUMNS]],
            "One-sided tests of each encoder against each other.",
            folded=len(encoders) > 12,
        )
    slim = study[["encoder", "row", "metric", "fold", "seed"]].assign(
        run=[runs.Run(run.folder) for run in study.run]
    )
    caption = f"Held-out {metric} after each epoch, ± standard error over folds. It never chooses a model."
    report.figure(
        section, f"convergence/{stem}", f"Convergence on {name}", caption, partial(figures.convergence, slim)
    )
    caption = f"Mean {metric} and its interval against the median time of a run, on the hardware that ran it."
    report.figure(
        section,
        f"cost/{stem}",
        f"Cost and score on {name}",
        caption,
        partial(figures.cost_and_score, summary),
    )
    task = build(first.run.config["task"], Task)  # type: ignore[type-abstract]
    steps = (
        "tiles",
        "Bag sizes, and the time and memory of a training step on bags of this cohort.",
        figures.cost_and_tiles,
    )
    for encoder, own in slim.groupby("encoder"):
        for kind, caption, draw in [*drawings(task), steps]:
            report.figure(
                section, f"{kind}/{stem}/{encoder}", f"{name}, {encoder}", caption, partial(draw, own)
            )


def verdict(where: str, summary: pd.DataFrame, tests: pd.DataFrame) -> str:
    metric, scored = metric_name(summary.metric.iloc[0]), summary.dropna(subset="mean")
    if scored.empty:
        return f"The {metric} is undefined in every fold on {where}: the held-out slides do not allow it."

    def score(row: pd.Series) -> str:
        interval = f", 95% interval {row.ci_low:.3f} to {row.ci_high:.3f}" if row.folds > 1 else ""
        return f"{row['mean']:.3f} over {count(row.folds, 'fold')}{interval}"

    best = scored.loc[scored["mean"].idxmax()]
    leader = (
        f"{best.row} has {'the highest' if len(scored) > 1 else 'a'} mean"
        f" {metric}{',' if len(scored) > 1 else ' of'} {score(best)}."
    )
    if not (summary.aggregator == stats.BASELINE).any():
        return (
            f"On {where}, {leader} There are no AB-MIL runs to test against; the report gives the command"
            " that trains them."
        )
    if tests.empty:
        return f"On {where}, {leader}"
    if tests.p_holm.isna().all():
        return (
            f"On {where}, {leader} No test against AB-MIL is available:"
            f" {listing(tests.note.unique(), separator='; ')}."
        )
    winners = tests[tests.p_holm < ALPHA]
    if winners.empty:
        return f"No aggregator beats AB-MIL on {where} after correction. {leader}"
    gains = listing(
        (f"{row.row} ({row.mean_difference:+.3f}, p = {row.p_holm:.2g})" for row in winners.itertuples()), 20
    )
    return f"{gains} {'beats' if len(winners) == 1 else 'beat'} AB-MIL on {where} after correction. {leader}"


def _encoder_verdict(name: str, tests: pd.DataFrame) -> str:
    if tests.p_holm.isna().all():
        return f"Encoders cannot be compared on {name}: {listing(tests.note.unique(), separator='; ')}."
    wins = tests.assign(won=tests.p_holm < ALPHA).groupby(["encoder", "baseline"]).won.agg(["sum", "size"])
    found = [
        f"{better} beats {worse} with {won} of {count(of, 'aggregator')}"
        for (better, worse), won, of in wins.itertuples()
        if won
    ]
    return f"On {name}, after correction, {listing(found, 12, '; ') or 'no encoder beats another'}."


def _cautions(report: Report, name: str, study: pd.DataFrame, summary: pd.DataFrame) -> None:
    cautions = []
    coverage = study.groupby(["encoder", "row"]).apply(lambda own: frozenset(zip(own.fold, own.seed)))
    if coverage.nunique() > 1 or (summary.runs % study.groupby(stats.ROW).fold.nunique().to_numpy()).any():
        sizes = summary.groupby(["folds", "runs"]).row.unique()
        uneven = listing(
            (
                f"{listing(rows, 4)}: {count(n, 'run')} on {count(folds, 'fold')}"
                for (folds, n), rows in sizes.items()
            ),
            6,
            "; ",
        )
        cautions.append(
            f"The sweep on {name} is uneven ({uneven}). Tests use only the folds in common, and means may not"
            " be comparable."
        )
    if undefined := summary.undefined.sum():
        cautions.append(
            f"On {name}, the score is undefined in {count(undefined, 'run')}, which the means leave out."
        )
    if absent := sorted({label for run in study.run for label in run.metrics.get("absent_classes", [])}):
        cautions.append(
            f"On {name}, some folds hold out no slide of {listing(absent)}. Their scores cover the other"
            " classes."
        )
    if (tuned := summary.row[summary.tuned > 0]).size:
        cautions.append(
            f"Tuned rows on {name} ({listing(tuned.unique(), 4)}) are optimistic, since the tuning fold's"
            " patients recur in the scored folds. They are tested only against an AB-MIL that was tuned over"
            " as many settings."
        )
    if study.superseded.any():
        cautions.append(
            f"On {name}, a name with a code in brackets comes from earlier or other inputs. Its runs are kept"
            " apart."
        )
    if study.tcga.any():
        cautions += pretraining_caution(name, study.encoder.unique())
    for caution in cautions:
        report.find(caution, caution=True)


def _suggest_baseline(section: Section, own: pd.DataFrame, output_dir: Path) -> None:
    last = own.iloc[-1]
    config = last.run.config
    groups = [
        f"task={last.task}",
        f"split={config['split']['name']}",
        *(
            f"split.path={commandline.value(config['split'][key])}"
            for key in config["split"]
            if key == "path"
        ),
    ]
    changes = [
        f"{key}={commandline.value(value)}"
        for key, value in last.changes.items()
        if not key.startswith("aggregator.")
    ]
    axes = [f"{axis}={','.join(map(str, sorted(own[axis].unique())))}" for axis in ("fold", "seed")]
    cohort = commandline.cohort_overrides(config["dataset"], config["encoder"]["name"])
    section.text("Aggregators are tested against AB-MIL. This trains it on the same folds:")
    section.command(
        commandline.command(
            "train",
            "-m",
            *cohort,
            *groups,
            *changes,
            f"aggregator={stats.BASELINE}",
            *axes,
            f"output_dir={commandline.value(str(output_dir))}",
        )
    )


def _ranks(report: Report, scored: pd.DataFrame) -> None:
    ranks = stats.ranks(scored)
    if ranks.empty:
        return
    report.save("ranks", ranks)
    section = report.section("Ranks across datasets")
    for (synthetic, task, split), table in ranks.groupby(["synthetic", "task", "split"]):
        best = table.iloc[0]
        where = f"{best.datasets} {'synthetic ' * synthetic}datasets ({task}, {split})"
        test = (
            "Friedman's test needs three aggregators that differ"
            if pd.isna(best.p_friedman)
            else f"Friedman's test of any difference gives p = {best.p_friedman:.2g}"
        )
        report.find(
            f"Across {where}, {best.aggregator} has the best mean rank, {best.mean_rank:.1f} of {len(table)}."
            f" {test}."
        )
        section.table(
            table[["aggregator", "mean_rank"]],
            f"Mean rank over {where}, on the folds that all finished; 1 is best.",
        )
