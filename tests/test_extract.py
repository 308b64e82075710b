"""`extract`, with real weights from the hub."""

import functools
import os
import shutil

import h5py
import numpy as np
import openslide
import pandas as pd
import pytest
import timm
import torch
import transformers
from helpers import QUICK, SHARED, Command, evaluate, fails, finished, real_data, succeeds
from PIL import Image
from safetensors.torch import save_file
from test_encoders import make
from test_slides import tissue, write_pyramid
from torchvision import transforms

EXTRACT = ["extract", "slides=scans", "dataset.features=features"]
TINY = [*EXTRACT, "--config-dir", "mine", "encoder=tiny"]


def plain_features(name, images):
    if name == "resnet50":
        net = timm.create_model(
            "resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,)
        ).eval()
        return net(images)[0].mean((2, 3))
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")(images).last_hidden_state[:, 0]


@real_data
@pytest.mark.parametrize(
    ("name", "precision", "least"),
    [("resnet50", "32-true", 0.999), ("resnet50", "auto", 0.99), ("dinov2_small", "auto", 0.99)],
)
@torch.no_grad()
def test_the_cmu_slide_matches_openslide_and_timm(name, precision, least, tmp_path):
    text = fails(
        tmp_path, *EXTRACT, f"slides={SHARED}/slides", f"encoder={name}", f"trainer.precision={precision}"
    )
    assert (
        "tiles/s" in text and "boxes.tiff states 352.8" in text and "ts1.svs does not state its µm/px" in text
    )
    with h5py.File(tmp_path / f"features/{name}/CMU-1-Small-Region.h5") as file:
        features, coords, colors = (file[key][::5] for key in ("features", "coords", "colors"))
        side = int(file["coords"].attrs["patch_size_level0"])
        assert file["features"].attrs["encoder"] == name and file.attrs["slide_mpp"] == 0.499
    slide = openslide.OpenSlide(SHARED / "slides/CMU-1-Small-Region.svs")
    tiles = [slide.read_region(corner, 0, (side, side)).convert("RGB") for corner in coords.tolist()]
    steps = [
        transforms.Resize(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    expected = plain_features(name, torch.stack(list(map(transforms.Compose(steps), tiles))))
    assert torch.cosine_similarity(torch.tensor(features).float(), expected).min() >= least
    assert np.allclose(colors, np.mean(tiles, (1, 2)), atol=0.01)


def test_from_slides_to_the_report_heatmaps_and_search(tmp_path):
    (tmp_path / "scans").mkdir()
    for number in range(10):
        image = tissue(
            (768, 512),
            [(215, 130, 180), (130, 80, 160)][number % 2],
            (0, 0, 512, 512 if number < 2 else 256),
            number,
        )
        write_pyramid(tmp_path / f"scans/{number:03d}.tiff", image, compression="jpeg")
    rows = [(f"{number:03d}.tiff", number, "AB"[number % 2]) for number in range(10)]
    pd.DataFrame(rows, columns=["slide_id", "patient_id", "diagnosis"]).to_csv(
        tmp_path / "slides.csv", index=False
    )
    data = ["dataset=custom", "dataset.table=slides.csv", "dataset.features=features"]
    for encoder in ("resnet50", "dinov2_small"):
        succeeds(tmp_path, *EXTRACT, f"encoder={encoder}")
    assert Image.open(tmp_path / "features/resnet50/thumbnails/007.jpg").width > 500
    succeeds(
        tmp_path,
        "train",
        "-m",
        *data,
        *QUICK,
        "encoder=resnet50,dinov2_small",
        "aggregator=patchgcn",
        "fold=0,1",
    )
    assert [run["encoder"] for run in finished(tmp_path)] == ["dinov2_small"] * 2 + ["resnet50"] * 2
    evaluate(tmp_path, "methods=[mean,yottixel_50]")
    scores = pd.read_csv(tmp_path / "multirun/report/retrieval.csv")
    assert scores.dataset.nunique() == 2 and scores.macro_f1.min() == 1
    assert "have no colours" not in (tmp_path / "multirun/report/index.html").read_text()
    succeeds(
        tmp_path,
        "predict",
        "runs=multirun/runs/slides/resnet50",
        "features=features",
        "slides=scans",
        "output_dir=out",
    )
    assert (
        Image.open(tmp_path / "out/heatmaps/007.png").size == (768, 512)
        and (tmp_path / "out/heatmaps/top_tiles/007.png").exists()
    )
    succeeds(tmp_path, "index", *data, "encoder=resnet50", "index=a.idx")
    succeeds(tmp_path, "search", "index=a.idx", "query=scans/007.tiff", "output_dir=found")
    assert (tmp_path / "found/matches.csv").read_text().splitlines()[1].startswith("007,1,007,7,B,0.0,")


def tiny_encoder(folder, seed=0):
    """A user's own timm model, in one YAML file."""
    torch.manual_seed(seed)
    (folder / "mine/encoder").mkdir(parents=True, exist_ok=True)
    save_file(timm.create_model("resnet10t").state_dict(), folder / "mine/model.safetensors")
    text = (
        "name: tiny\n_target_: mil.encoders.timm_models.Timm\narchitecture: resnet10t\nweights:"
        " mine\ntile_px: 64\nmpp: 2.0\n"
    )
    (folder / "mine/encoder/tiny.yaml").write_text(text)


@pytest.fixture
def scans(tmp_path):
    tiny_encoder(tmp_path)
    (tmp_path / "scans").mkdir()
    for number in range(4):
        write_pyramid(tmp_path / f"scans/a.{number}.tiff", tissue(seed=number))
    return tmp_path


def made(folder):
    return {
        path.name: path.stat().st_mtime_ns for path in (folder / "features/tiny").iterdir() if path.is_file()
    }


def test_bad_slides_are_listed_and_the_rest_finish(scans):
    (scans / "scans/broken.svs").write_text("oops")
    write_pyramid(scans / "scans/blank.tiff", tissue(colour=(244, 244, 242)))
    tissue().save(scans / "scans/region.png")
    text = fails(scans, *TINY)
    assert (
        "3 of 7 slides failed" in text
        and "blank.tiff is empty" in text
        and "region.png does not state" in text
    )
    assert list(pd.read_csv(scans / "multirun/extract-failures-tiny.csv").slide_id) == [
        "blank",
        "broken",
        "region",
    ]
    assert len(before := made(scans)) == 4
    (scans / "t.csv").write_text("slide_id;mpp\nREGION.png;0,25\na.1;\n")
    assert "2 of 7" in fails(scans, *TINY, "dataset.table=t.csv")
    assert (
        before.items() < made(scans).items()
        and h5py.File(scans / "features/tiny/region.h5")["coords"].attrs["patch_size_level0"] == 512
    )


def test_features_made_otherwise_are_never_mixed_in(scans):
    succeeds(scans, *TINY, "slides=scans/a.0.tiff")
    before = made(scans)
    for change, key in (
        ("encoder.tile_px=32", "preprocessing"),
        ("encoder.mpp=1", "mpp"),
        ("+encoder.mean=[0,0,0]", "preprocessing"),
    ):
        assert f"its {key} is" in fails(scans, *TINY, change)
    assert "another mpp" in fails(scans, *TINY, "slides=scans/a.0.tiff", "mpp=0.25")
    shutil.copy(scans / "scans/a.1.tiff", scans / "scans/a.0.tiff")
    assert "another version" in fails(scans, *TINY, "slides=scans/a.0.tiff")
    tiny_encoder(scans, seed=1)
    assert "its weights is" in fails(scans, *TINY)
    assert made(scans) == before


def replace_output(what):
    from mil.encoders.timm_models import Timm

    calls, forward = [], Timm.forward

    def spoiled(self, images):
        calls.append(1)
        if what == "kill" and len(calls) == 4:  # the second slide is half written
            os.kill(os.getpid(), 9)
        return forward(self, images) * (np.nan if what == "nan" else 1)

    Timm.forward = spoiled


def test_kills_and_non_finite_features_leave_no_file_and_rivals_share_the_work(scans):
    assert "non-finite" in fails(scans, *TINY, before=functools.partial(replace_output, "nan")) and not made(
        scans
    )
    assert (
        Command(scans, *TINY, "batch=1", before=functools.partial(replace_output, "kill")).wait().code == -9
    )
    assert list(made(scans)) == ["a.0.h5"]
    outcomes = [rival.wait() for rival in [Command(scans, *TINY) for _ in range(2)]]
    assert [outcome.code for outcome in outcomes] == [0, 0] and len(made(scans)) == 4
    assert sum(outcome.text.count(": 2 tiles") for outcome in outcomes) == 3


def test_one_command_goes_from_slides_to_embeddings(scans):
    torch.save(make("madeleine").state_dict(), scans / "mine/model.pt")
    (scans / "mine/encoder/whole.yaml").write_text(
        "defaults: [tiny@tiles, _self_]\nname: whole\n_target_: mil.encoders.madeleine.Madeleine\nweights:"
        " mine/model.pt\n"
    )
    succeeds(scans, *TINY, "encoder=whole", "trainer.precision=32-true")
    tiles, vector = (
        torch.tensor(h5py.File(scans / f"features/{name}/a.2.h5")["features"][()])
        for name in ("tiny", "whole")
    )
    torch.testing.assert_close(vector, make("madeleine", weights=scans / "mine").load()(tiles, None, 0))
    assert succeeds(scans, *TINY, "encoder=whole").count("finished already") == 4
