"""`slidebench predict`: trained runs applied to new feature files."""

from pathlib import Path

import numpy as np
import pandas as pd

from mil.errors import InputError, count, listing, require_number
from mil.features.formats import FeatureFile, read_features
from mil.features.tiles import join
from mil.training.data import bag_numbers
from slidebench.config import Config, path
from slidebench.console import counting, say
from slidebench.figures.layout import jpeg
from slidebench.prediction.cases import cases
from slidebench.prediction.ensemble import Ensemble
from slidebench.prediction.exposure import seen
from slidebench.prediction.heatmaps import write_heatmap
from slidebench.report.page import Report
from slidebench.report.words import titled

_SHOWN = 60  # heatmaps on the page


def main(config: Config) -> None:
    output_dir = path(config["output_dir"], "output_dir", "multirun")
    require_number("top_tiles", config["top_tiles"], 0, 100, whole=True)
    if config["mpp"] is not None:
        require_number("mpp", config["mpp"], 0.02, 20)
    if (output_dir / "metrics.json").exists():
        raise InputError(
            f"{output_dir} is a run's folder, whose predictions.csv would be lost. Choose another output_dir."
        )
    ensemble = Ensemble.load(path(config["runs"], "runs", "multirun/runs/lung"))
    task, metrics = ensemble.task, ensemble.runs[0].metrics
    slides, files = cases(config, ensemble, output_dir)
    report = Report(
        f"Predictions of {metrics['aggregator']} trained on"
        f" {titled(metrics['dataset'], metrics['synthetic'])}"
    )
    labelled, exposed = task.columns[0] in slides, seen(ensemble, slides)
    by_all = np.asarray(exposed.all(1))
    if labelled and by_all.all():
        raise InputError(
            "Every one of these patients was in the training data of every run, so none can be scored. Use"
            " another cohort, or dataset.label=null to predict without scoring. If the ids only coincide,"
            " give them a prefix."
        )
    if by_all.any():
        fate = "They are left out" if labelled else "Their predictions are optimistic"
        report.find(
            f"Every run trained on the patients of {count(int(by_all.sum()), 'slide')}"
            f" ({listing(slides.slide_id[by_all], 3)}). {fate}.",
            caution=True,
        )
    kept = ~by_all | (not labelled)
    slides, usable = slides[kept].reset_index(drop=True), (~exposed | by_all[:, None])[kept]
    estimates = _predict(config, ensemble, slides, files, usable, report, output_dir)
    predictions = task.predictions(slides, estimates)
    report.save("predictions", predictions.assign(models=usable.sum(1), trained_on=by_all[kept]))
    report.find(
        f"Predicted {count(len(slides), 'slide')} with {count(len(ensemble.models), 'run')}. Each slide's"
        " prediction is the mean over the runs that did not train on its patient."
    )
    if labelled:
        from slidebench.stats.external import scores_with_intervals

        report.save("scores", scores := scores_with_intervals(task, predictions))
        report.section("Scores", 0).table(scores, "With 95% bootstrap intervals over patients.")
        main_score = scores.set_index("metric").loc[task.metric]
        report.find(
            f"{task.metric} is undefined on these slides."
            if pd.isna(main_score.value)
            else (
                f"{task.metric} is {main_score.value:.3f}, 95% interval {main_score.ci_low:.3f} to"
                f" {main_score.ci_high:.3f}."
            )
        )
    report.section("Predictions").table(
        predictions.head(2000), "The first 2,000 at most; predictions.csv has them all."
    )
    for finding in report.findings:
        say(finding.text)
    say(f"Predictions: {report.write(output_dir, 'predictions.html')}")


def _predict(
    config: Config,
    ensemble: Ensemble,
    slides: pd.DataFrame,
    files: dict[str, FeatureFile],
    usable: np.ndarray,
    report: Report,
    output_dir: Path,
) -> pd.DataFrame:
    """Each slide's estimates. Its heatmap is written on the way."""
    scans: dict[str, Path] = {}
    if config["slides"] is not None:
        from mil.slides.folders import find_slides

        scans = find_slides(path(config["slides"], "slides", "scans"), ignored=output_dir)
    values: dict[int, dict[str, float]] = {}
    cards: list[tuple[bytes | None, str]] = []
    in_microns = []
    numbers = bag_numbers(slides, ensemble.facts["bags"], ensemble.task.columns)
    with counting("Predicting", len(slides)) as advance:
        for rows in slides.groupby(numbers).indices.values():
            names = slides.slide_id.iloc[rows].tolist()
            read = [read_features(files[name]) for name in names]
            drawn = config["heatmaps"] and any(tiles.coords is not None for tiles, _ in read)
            models = ensemble.only(np.flatnonzero(usable[rows[0]]))
            prediction = models.predict(join([tiles for tiles, _ in read]), attention=drawn)
            values |= dict.fromkeys(rows, prediction.values)
            ends = np.cumsum([len(tiles) for tiles, _ in read])
            for name, (tiles, about), end in zip(names, read, ends):
                if prediction.attention is not None and tiles.coords is not None:
                    attention, stem = (
                        prediction.attention[end - len(tiles) : end],
                        output_dir / "heatmaps" / name,
                    )
                    picture, top = write_heatmap(
                        stem,
                        tiles.coords,
                        about,
                        attention,
                        scans.get(name),
                        config["mpp"],
                        config["top_tiles"],
                    )
                    report.save("top_tiles", top.assign(slide_id=name)[["slide_id", *top]])
                    cards.append((jpeg(picture) if len(cards) < _SHOWN else None, name))
                    in_microns += [name] * (about.microns and not config["mpp"] and name not in scans)
            advance(len(rows))
    if cards:
        section = report.section("Heatmaps")
        section.text(
            "Colour is a tile's rank of attention within its slide, from purple (least) to yellow (most). The"
            " full pictures and GeoJSON files are in the folder heatmaps."
        )
        section.cards(cards[:_SHOWN])
    if config["heatmaps"] and len(cards) < len(slides):
        report.find(
            f"There is no heatmap for {count(len(slides) - len(cards), 'slide')} whose files have no"
            " coordinates.",
            caution=True,
        )
    if in_microns:
        report.find(
            f"The coordinates of {listing(in_microns, 3)} are in microns, so GeoJSON needs slides=FOLDER or"
            " mpp=NUMBER.",
            caution=True,
        )
    return pd.DataFrame([values[row] for row in range(len(slides))])
