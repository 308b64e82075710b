"""From the `dataset` and `encoder` settings to a validated cohort with packed features.

`check`, `train`, `evaluate` and the rest all come through here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from mil.cohort.cohort import Cohort
from mil.cohort.source import Source
from mil.cohort.synthetic import Synthetic
from mil.errors import InputError
from mil.features.bags import Bags, open_cache, pack, with_files
from mil.features.folders import FeatureFolder, subfolder
from mil.files import digest
from slidebench import config as settings
from slidebench.cache import hold
from slidebench.config import Config
from slidebench.console import counting, say

_COLUMN_KEYS = (
    "slide",
    "patient",
    "slide_table_patient",
    "label",
    "organ",
    "site",
    "time",
    "event",
    "censored",
)
PATH_KEYS = ("table", "features", "coords", "slide_table")


@dataclass(frozen=True)
class Data:
    cohort: Cohort
    bags: Bags
    encoder: str


def located(dataset: Config) -> Config:
    """The settings with absolute paths, so that they hold from any folder."""
    return dataset | {
        key: str(settings.path(dataset[key], f"dataset.{key}", key))
        for key in PATH_KEYS
        if dataset[key] is not None
    }


class Inputs:
    """Reads each table and folder once, however many settings use it."""

    def __init__(self, output_dir: Path) -> None:
        self.cache_dir = output_dir / "cache"
        hold(self.cache_dir)
        self.store, self.cache = open_cache(self.cache_dir)
        self._cohorts: dict[str, Cohort] = {}
        self._folders: dict[tuple[Path, Path | None], FeatureFolder] = {}
        self._told: set[str] = set()

    def _on_disk(self, dataset: Config) -> Config:
        """The same dataset as a table and a folder, generating them if it is the demo."""
        if not dataset.get("generate"):
            return dataset
        if any(dataset[key] is not None for key in PATH_KEYS):
            raise InputError(
                "dataset.table and dataset.features describe your own cohort, so add dataset=custom."
            )
        folder = Synthetic(**dataset["generate"]).write(self.cache_dir / "demo")
        return dataset | {"table": folder / "slides.csv", "features": folder / "features"}

    def cohort(self, dataset: Config, targets: Sequence[str]) -> Cohort:
        key = digest(repr(dataset), targets)
        if key not in self._cohorts:
            values = self._on_disk(dataset)
            columns = {field.name: values[field.name] for field in fields(Source)}
            for name in _COLUMN_KEYS:
                if (
                    columns[name] is None
                    and name in ("slide", *targets)
                    and not (name == "event" and columns["censored"])
                ):
                    raise InputError(f"dataset.{name} cannot be null. Name its column.")
                columns[name] = None if columns[name] is None else str(columns[name])
            columns["table"] = settings.path(values["table"], "dataset.table", "slides.csv")
            if values["slide_table"] is not None:
                columns["slide_table"] = settings.path(
                    values["slide_table"], "dataset.slide_table", "slides.csv"
                )
            source = Source(**columns)
            name = source.default_name(targets, "demo" if dataset.get("generate") else None)
            self._cohorts[key] = replace(
                source.load(targets), name=str(dataset["name"] or name), synthetic=bool(dataset["synthetic"])
            )
        return self._cohorts[key]

    def root(self, dataset: Config, encoder: str | None = None) -> Path:
        root = settings.path(self._on_disk(dataset)["features"], "dataset.features", "features")
        return subfolder(root, encoder) if encoder else root

    def folder(self, dataset: Config, root: Path) -> FeatureFolder:
        coords = (
            None
            if dataset["coords"] is None
            else settings.path(dataset["coords"], "dataset.coords", "patches")
        )
        if (root, coords) not in self._folders:
            self._folders[root, coords] = FeatureFolder(root, coords)
        return self._folders[root, coords]

    def bags(self, names: Sequence[str], folder: FeatureFolder) -> Bags:
        with counting(f"Packing {folder.root.name}", len(names)) as advance:
            return pack(names, folder, self.store, self.cache, advance)

    def data(self, cohort: Cohort, dataset: Config, encoder: str | None) -> Data:
        folder = self.folder(dataset, self.root(dataset, encoder))
        cohort = with_files(cohort, folder, dataset["skip_missing"])
        bags = self.bags(cohort.slides.slide_id.tolist(), folder)
        cohort = cohort.linked([entry.features_digest for entry in bags.entries])
        return Data(cohort, bags, encoder or encoder_name(bags, folder))

    def tell(self, cohort: Cohort) -> None:
        """Print the cohort's notes, each once."""
        for note in cohort.notes:
            if (line := f"{cohort.name}: {note}") not in self._told:
                self._told.add(line)
                say(line)


def encoder_name(bags: Bags, folder: FeatureFolder) -> str:
    return str(bags.provenance.get("encoder") or folder.root.resolve().name)
