"""A seeded synthetic cohort, for trying the tool without data. It says nothing about real tissue."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from mil.csvfile import write_csv
from mil.errors import require_number
from mil.files import atomic, digest

DIAGNOSES = {"lung": ("LUAD", "LUSC"), "kidney": ("CCRCC", "PRCC")}
HOSPITALS = ("North", "East", "South", "West")
TILE_PX = 256
_TISSUES = 5


@dataclass(frozen=True)
class Synthetic:
    """Slides are patches of several tissues, shifted by organ, hospital and patient.

    Only a small tumour region tells the diagnosis, so attention pays and pooling is diluted.
    Hospitals favour different diagnoses, and the tumour's grade sets survival and age.
    """

    patients: int = 100
    tiles: int = 36
    width: int = 48
    seed: int = 0

    def __post_init__(self) -> None:
        for name, low, high in (
            ("patients", 20, 10**5),
            ("tiles", 4, 10**5),
            ("width", 4, 4096),
            ("seed", 0, 2**31),
        ):
            require_number(f"dataset.generate.{name}", getattr(self, name), low, high, whole=True)

    def write(self, parent: Path) -> Path:
        """A folder with `slides.csv` and `features/`, made on first use."""
        folder = parent / f"synthetic-{digest(vars(self))[:8]}"
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not (folder / "slides.csv").exists():
                write_csv(folder / "slides.csv", self._generate(folder / "features"))
        return folder

    def _generate(self, features: Path) -> pd.DataFrame:
        rng = np.random.default_rng(self.seed)

        def directions(number: int, length: float) -> np.ndarray:
            vectors = rng.normal(size=(number, self.width))
            return np.asarray(length * vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

        classes = [(organ, diagnosis) for organ, diagnoses in DIAGNOSES.items() for diagnosis in diagnoses]
        tissues, organs, hospitals = (
            directions(_TISSUES, 3),
            directions(2, 0.7),
            directions(len(HOSPITALS), 1.4),
        )
        tumour, grading, patterns = directions(1, 5)[0], directions(1, 2)[0], directions(len(classes), 2.2)
        palette = rng.uniform((140, 60, 130), (235, 170, 215), (_TISSUES + 1, 3))
        rows = []
        for patient in range(self.patients):
            label = patient % len(classes)
            site = int(rng.choice(len(HOSPITALS), p=np.roll([0.35, 0.15, 0.35, 0.15], label)))
            grade = rng.normal()
            event_time, follow_up = rng.exponential(40 * np.exp(-1.2 * grade)), rng.uniform(20, 120)
            shift = organs[label // 2] + hospitals[site] + rng.normal(0, 0.15, self.width)
            means = np.vstack([tissues, tumour + patterns[label] + grade * grading]) + shift
            age = round(62 + 8 * grade + rng.normal(0, 4))
            for slide in range(1 + (rng.random() < 0.15)):
                name = f"synthetic-{patient:03d}-{slide + 1}"
                self._write_slide(features / f"{name}.h5", means, palette, rng)
                outcome = round(min(event_time, follow_up), 2), int(event_time <= follow_up)
                rows.append(
                    (name, f"synthetic-{patient:03d}", *classes[label], HOSPITALS[site], age, *outcome)
                )
        columns = ["slide_id", "patient_id", "organ", "diagnosis", "site", "age", "survival_months", "event"]
        return pd.DataFrame(rows, columns=columns)

    def _write_slide(
        self, path: Path, means: np.ndarray, palette: np.ndarray, rng: np.random.Generator
    ) -> None:
        import h5py

        n = int(rng.integers(self.tiles * 2 // 3, self.tiles * 4 // 3 + 1))
        side = int(np.ceil(np.sqrt(n * 1.6)))
        grid = np.indices((side, side)).reshape(2, -1).T
        grid = grid[np.sort(np.argsort(np.linalg.norm(grid - side / 2, axis=1) + rng.random(len(grid)))[:n])]
        to_centres = np.linalg.norm(grid[:, None] - grid[rng.integers(n, size=_TISSUES + 1)], axis=2)
        tissue = to_centres[:, :_TISSUES].argmin(1)
        tissue[
            np.argsort(to_centres[:, _TISSUES], kind="stable")[: max(1, round(n * rng.uniform(0.06, 0.25)))]
        ] = _TISSUES
        with atomic(path, durable=False) as temporary, h5py.File(temporary, "w") as file:
            file["features"] = (means[tissue] + rng.normal(size=(n, self.width))).astype(np.float16)
            file["coords"] = grid * TILE_PX
            file["colors"] = (palette[tissue] + rng.normal(0, 6, (n, 3))).clip(0, 255).astype(np.float32)
            file["tumour"] = tissue == _TISSUES
            file["features"].attrs["encoder"] = "synthetic"
            file["coords"].attrs["patch_size_level0"] = TILE_PX
