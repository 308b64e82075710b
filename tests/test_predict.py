"""`predict`, and its heatmaps."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import OWN, QUICK, fails, finished, make_cohort, succeeds, write_h5
from PIL import Image
from sklearn.metrics import roc_auc_score

import slidebench
from mil.features.formats import About
from slidebench.prediction.heatmaps import write_heatmap

TRAIN = ["train", *OWN, *QUICK]
SMALL = ["aggregator.hidden=16", "aggregator.gate=8", "optimizer.lr=0.01"]


def read(folder, name="predictions"):
    return pd.read_csv(folder / f"{name}.csv").set_index("slide_id")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for name in make_cohort(folder, signal=0.5).slide_id:
        with h5py.File(folder / f"features/{name}.h5", "a") as file:
            file.attrs["encoder"] = "one"
    succeeds(folder, *TRAIN, *SMALL, "fold=range(3)")
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        ["aggregator=transmil"],
        ["aggregator=gtp", "task=survival", "trainer.bags=patient"],
        ["task=regression", "dataset.label=age", "trainer.precision=bf16-mixed", *SMALL],
    ],
)
def test_a_run_reproduces_its_own_predictions(settings, tmp_path):
    make_cohort(tmp_path, width=16)
    succeeds(tmp_path, *TRAIN, *settings)
    (run,) = finished(tmp_path)
    assert "left out" in succeeds(
        tmp_path,
        "predict",
        f"runs={run['folder']}",
        "features=features",
        "dataset.table=slides.csv",
        "output_dir=out",
    )
    expected = read(run["folder"])
    pd.testing.assert_frame_equal(read(tmp_path / "out")[list(expected)], expected, atol=1e-5)
    scores = pd.read_csv(tmp_path / "out/scores.csv").set_index("metric")
    assert scores.value[run["metric"]] == pytest.approx(run[run["metric"]], abs=1e-4)
    assert {path.stem for path in (tmp_path / "out/heatmaps").glob("*.geojson")} == set(expected.index)


def test_no_patient_is_scored_by_a_model_that_trained_on_them(trained, tmp_path):
    table = pd.read_csv(trained / "slides.csv")
    shutil.copytree(trained / "features", tmp_path / "features")
    for name in table.slide_id:  # new ids all round: only the features tell who they are
        (tmp_path / f"features/{name}.h5").rename(tmp_path / f"features/x{name}.h5")
    table.assign(slide_id="x" + table.slide_id, patient_id="x" + table.patient_id).to_csv(
        tmp_path / "slides.csv", index=False
    )
    succeeds(tmp_path, "predict", f"runs={trained}/multirun/runs", *OWN, "heatmaps=false", "output_dir=out")
    held_out = pd.concat(read(run["folder"]) for run in finished(trained)).groupby("slide_id").p_B.mean()
    assert read(tmp_path / "out").p_B.rename(lambda name: name[1:]).to_dict() == pytest.approx(
        held_out.to_dict()
    )


def test_an_external_cohort(trained, tmp_path):
    table = make_cohort(tmp_path, 40, signal=0.5, seed=1, prefix="new")
    predict = [
        "predict",
        f"runs={trained}/multirun/runs",
        "features=features",
        "output_dir=out",
        "heatmaps=false",
    ]
    succeeds(tmp_path, *predict)
    bare = read(tmp_path / "out")
    members = [
        slidebench.load_run(run["folder"]).predict(tmp_path / "features/newslide001-0.h5")
        for run in finished(trained)
    ]
    assert "label" not in bare and bare.p_B["newslide001-0"] == pytest.approx(
        np.mean([own.values["p_B"] for own in members])
    )
    table.assign(diagnosis=table.diagnosis.str.lower()).to_csv(tmp_path / "slides.csv", index=False)
    succeeds(tmp_path, *predict, "dataset.table=slides.csv")
    auroc = pd.read_csv(tmp_path / "out/scores.csv").iloc[0]
    assert auroc.ci_low < auroc.value < auroc.ci_high and auroc.value == pytest.approx(
        roc_auc_score(table.diagnosis == "B", bare.p_B)
    )
    write_h5(tmp_path / "features/odd.h5", {"encoder": "two"}, features=np.ones((3, 12)))
    assert "odd.h5: expected features whose encoder is one, found two" in fails(tmp_path, *predict)


def test_runs_of_two_settings_are_not_an_ensemble(cohort, tmp_path):
    succeeds(tmp_path, *TRAIN, "aggregator=mean,max")
    assert "2 settings" in fails(tmp_path, "predict", "runs=multirun/runs", "features=features")


def test_the_heatmap_finds_a_planted_region(tmp_path):
    rng, coords = np.random.default_rng(0), np.stack(np.divmod(np.arange(100), 10), 1) * 256

    def slide(path, planted):
        region = planted & (np.abs(coords / 256 - rng.integers(1, 9, 2)).max(1) <= 1)
        write_h5(path, features=rng.normal(size=(100, 12)) + 2.0 * region[:, None], coords=coords)
        return region

    for row in make_cohort(tmp_path, 40).itertuples():
        slide(tmp_path / f"features/{row.slide_id}.h5", row.diagnosis == "B")
    region = slide(tmp_path / "new/new.h5", True)
    succeeds(tmp_path, *TRAIN, *SMALL, "trainer.max_epochs=15")
    succeeds(tmp_path, "predict", "runs=multirun/runs", "features=new", "output_dir=out", "top_tiles=5")
    tiles = json.loads((tmp_path / "out/heatmaps/new.geojson").read_text())["features"]
    assert roc_auc_score(region, [tile["properties"]["measurements"]["attention"] for tile in tiles]) > 0.9
    assert region[pd.read_csv(tmp_path / "out/top_tiles.csv").tile].all()


@pytest.mark.parametrize("scan", [False, True])
@pytest.mark.parametrize("mpp", [None, 0.37])
def test_a_far_corner_tile_lands_within_a_pixel(scan, mpp, tmp_path):
    """Tiles overlap by half, and the picture is shrunk by no whole number."""
    coords = np.indices((40, 28)).reshape(2, -1).T * 101.0
    coords = np.vstack([coords, [[4803, 3301]]])
    Image.new("RGB", (5011, 3517), "white").save(tmp_path / "scan.png", compress_level=1) if scan else None
    about = About(microns=bool(mpp), tile_extent=202 * (mpp or 1))
    attention = np.arange(len(coords), dtype=float)
    write_heatmap(
        tmp_path / "a.1",
        coords * (mpp or 1),
        about,
        attention,
        tmp_path / "scan.png" if scan else None,
        mpp,
        3,
    )
    picture = np.asarray(Image.open(tmp_path / "a.1.png"))
    scale = np.array(picture.shape[1::-1]) / ((5011, 3517) if scan else (5005, 3503))
    y, x = np.nonzero((picture != 255).any(2) & (np.arange(picture.shape[1]) > 4500 * scale[0]))
    assert (
        np.abs(
            [x.min(), y.min(), x.max() + 1, y.max() + 1] - np.tile(scale, 2) * [4803, 3301, 5005, 3503]
        ).max()
        <= 1
    )
    last = json.loads((tmp_path / "a.1.geojson").read_text())["features"][-1]
    assert last["geometry"]["coordinates"] == [
        [[4803, 3301], [5005, 3301], [5005, 3503], [4803, 3503], [4803, 3301]]
    ]
    assert last["properties"]["objectType"] == "detection"


def test_no_grid_is_invented_for_a_slide_without_coordinates(trained, tmp_path):
    write_h5(tmp_path / "new/a.h5", features=np.ones((3, 12)))
    assert "no coordinates" in succeeds(
        tmp_path, "predict", f"runs={trained}/multirun/runs", "features=new", "output_dir=out"
    )
    assert not (tmp_path / "out/heatmaps").exists() and len(read(tmp_path / "out")) == 1
