"""`slidebench search`: the nearest cases in an archive, for each query."""

from pathlib import Path

import hydra
import pandas as pd

import slidebench
from mil.cohort.values import FEATURE_SUFFIXES
from mil.errors import InputError, count
from mil.features.folders import feature_files
from mil.features.formats import FeatureFile, read_features
from retrieval.archive.index import Index, Matches
from retrieval.archive.storage import opened
from slidebench.config import Config, known_encoder, path, plain, typed_overrides
from slidebench.console import say
from slidebench.figures.layout import card
from slidebench.report.page import Report

_SHOWN = 50  # queries on the page; the CSV files hold them all


def main(config: Config) -> None:
    output_dir = path(config["output_dir"], "output_dir", "multirun")
    index = slidebench.open_index(path(config["index"], "index", "archive.idx"), config["method"])
    files = _queries(config, index, output_dir)
    limits = {name: config[name] for name in ("k", "organ", "exclude", "patient", "site")}
    found = {name: index.search(file, **limits) for name, file in files.items()}
    report = Report(
        f"Nearest cases by {index.name}" + " (synthetic data)" * bool(index.slides.synthetic.any())
    )
    with opened(index.path) as archive:
        for name, matches in list(found.items())[:_SHOWN]:
            report.find(_sentence(name, matches))
            say(report.findings[-1].text)
            section = report.section(name)
            cards = [(card(files[name].path, *read_features(files[name])), "The query")]
            cards += [
                (archive.thumbnail(row.slide_id), f"{row.rank}. {row.diagnosis}: {row.slide_id}")
                for row in matches.table.itertuples()
            ]
            if any(picture for picture, _ in cards):
                section.cards(cards)
            section.table(matches.table, "A smaller distance is a closer match.")
    if len(found) > _SHOWN:
        report.find(
            f"The other {len(found) - _SHOWN:,} queries are in matches.csv and votes.csv.", caution=True
        )
    table = pd.concat({name: matches.table for name, matches in found.items()}, names=["query", None])
    report.save("matches", table.reset_index("query"))
    votes = [(name, own.diagnosis, own.organ, own.votes, len(own.table)) for name, own in found.items()]
    report.save("votes", pd.DataFrame(votes, columns=["query", "diagnosis", "organ", "votes", "matches"]))
    say(f"Matches: {report.write(output_dir, 'matches.html')}")


def _sentence(name: str, matches: Matches) -> str:
    if matches.diagnosis is None:
        return f"{name}: the limits leave no candidate."
    return f"{name}: {matches.diagnosis}, by {matches.votes} of {count(len(matches.table), 'nearest slide')}."


def _queries(config: Config, index: Index, output_dir: Path) -> dict[str, FeatureFile]:
    """Scanned slides are first encoded as the archive's were."""
    query = path(config["query"], "query", "new_slide.h5")
    if not query.exists():
        raise InputError(f"The query {query} does not exist. Check the path.")
    if any(
        file.name.lower().endswith(FEATURE_SUFFIXES)
        for file in (query.rglob("*") if query.is_dir() else [query])
    ):
        return feature_files(query)
    from mil.slides.folders import find_slides
    from slidebench.extraction.extraction import extract

    slides, encoder = find_slides(query), str(index.about["provenance"].get("encoder"))
    if "_target_" not in config["encoder"]:
        if not known_encoder(encoder):
            raise InputError(
                f"{index.path} does not name an encoder that slidebench has. Choose it with encoder=NAME, "
                "or give a feature file as the query."
            )
        config = plain(
            hydra.compose(
                "search",
                [*typed_overrides(["mpp", "tiling", "trainer", "batch", "dataset"]), f"encoder={encoder}"],
            )
        )
    folder = extract(config, slides, output_dir / "features", output_dir)
    return {name: FeatureFile(folder / f"{name}.h5") for name in slides}
