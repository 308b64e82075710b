"""Synthetic cohorts of any size, for timing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

DATA = ["dataset=custom", "dataset.table=slides.csv", "dataset.features=features", "dataset.synthetic=true"]


def write_cohort(folder, shapes, organs=None, diagnoses=2):
    """A slide of each shape, as .npy or, for large bags, as .h5 with coordinates."""
    import h5py

    rng = np.random.default_rng(0)
    organs = np.zeros(len(shapes), int) if organs is None else organs
    labels = np.minimum(
        rng.geometric(0.5, len(shapes)) - 1, np.broadcast_to(diagnoses, organs.max() + 1)[organs] - 1
    )
    (folder / "features").mkdir(parents=True)

    def write(number, shape, label, rng):
        features = rng.standard_normal(shape, np.float32)
        features[..., label] += 5
        if features.size < 10**5:
            np.save(folder / f"features/s{number}.npy", features.astype(np.float16))
            return
        with h5py.File(folder / f"features/s{number}.h5", "w") as file:
            file["features"] = features.astype(np.float16)
            file["coords"] = np.stack(np.divmod(np.arange(shape[0]), int(shape[0] ** 0.5)), 1) * 256
            file["colors"] = rng.uniform(100, 230, (shape[0], 3))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(len(shapes)), shapes, labels, rng.spawn(len(shapes))))
    ids = [f"s{number}" for number in range(len(shapes))]
    columns = {"organ": [f"organ {o}" for o in organs], "diagnosis": [f"type {label}" for label in labels]}
    sites = rng.integers(40, size=len(ids))
    pd.DataFrame({"slide_id": ids, "patient_id": ids, **columns, "site": sites}).to_csv(
        folder / "slides.csv", index=False
    )
