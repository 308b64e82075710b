"""`slidebench extract`: from scanned slides to feature files."""

from mil.slides.folders import find_slides
from slidebench.config import Config, path
from slidebench.console import say
from slidebench.extraction.extraction import extract


def main(config: Config) -> None:
    features = path(config["dataset"]["features"], "dataset.features", "features")
    slides = find_slides(path(config["slides"], "slides", "scans"), ignored=features)
    folder = extract(config, slides, features, path(config["output_dir"], "output_dir", "multirun"))
    say(f"Features are in {folder}")
