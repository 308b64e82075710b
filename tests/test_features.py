"""Feature folders as other tools write them, and the store."""

import os

import h5py
import numpy as np
import pytest
import torch
from helpers import write_h5

from mil.errors import InputError
from mil.features import store as store_module
from mil.features.bags import open_cache, pack
from mil.features.folders import FeatureFolder, subfolder
from mil.features.formats import MAX_TILES, MAX_WIDTH, FeatureFile, read_features

X = np.arange(24, dtype=np.float32).reshape(6, 4) / 8  # exact in every float type
XY = np.arange(12).reshape(6, 2) * 256


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, value) if path.suffix == ".npy" else torch.save(value, path)


def trident(root):
    base = root / "20x_256px_0px_overlap"
    write_h5(base / "patches/a.1_patches.h5", coords=XY)
    write_h5(base / "features_uni_v1/a.1.h5", features=X, coords=XY)
    write_h5(base / "slide_features_titan/a.1.h5", features=X[0], coords=XY)


def clam(root):
    write_h5(root / "h5_files/a.1.h5", features=X, coords=XY.astype(np.int32))
    save(root / "pt_files/a.1.pt", torch.tensor(X))


def clam_apart(root):
    save(root / "pt_files/a.1.pt", torch.tensor(X))
    write_h5(root / "patches/a.1.h5", coords=XY)


def stamp(root):
    facts = {"unit": "um", "tile_size_um": 256.0, "extractor": "ctranspath"}
    write_h5(
        root / "ctranspath-1a2b/batch1/a.1.h5",
        facts,
        feats=X.astype(np.float16),
        coords=XY.astype(np.float32),
    )


def packed(root, cache, names=("a.1",)):
    return pack(names, FeatureFolder(root), *open_cache(cache))


@pytest.mark.parametrize("layout", [trident, clam, clam_apart, stamp])
def test_layouts_with_coordinates(layout, tmp_path):
    layout(tmp_path / "in")
    bags = packed(tmp_path / "in", tmp_path)
    assert np.array_equal(bags[0].features, X) and np.array_equal(bags[0].coords, XY)
    assert bags.entries[0].about.microns == (layout is stamp)


def test_tridents_folders_answer_to_the_encoders_name(tmp_path):
    trident(tmp_path)
    assert FeatureFolder(subfolder(tmp_path / "20x_256px_0px_overlap", "titan")).embeddings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            ("a.1.pt", torch.tensor(X, dtype=dtype))
            for dtype in (torch.half, torch.bfloat16, torch.float, torch.double)
        ),
        ("a.1.svs.pt", {"features": torch.tensor(X)}),
        ("a.1.pt", X),
        ("deep/er/a.1.npy", X.astype(np.float64)),
    ],
)
def test_plain_files(name, value, tmp_path):
    save(tmp_path / "in" / name, value)
    assert np.array_equal(packed(tmp_path / "in", tmp_path)[0].features, X)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["a.pt", "a.npy"])
def test_nothing_that_runs_code_is_unpickled(name, tmp_path):
    save(tmp_path / name, np.array([Payload(tmp_path / "ran")]))
    with pytest.raises(InputError, match=name):
        read_features(FeatureFile(tmp_path / name))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "attrs", "mention"),
    [
        ({"features": np.where(X > 2, np.nan, X)}, {}, "non-finite"),
        ({"features": np.where(X > 2, np.inf, X)}, {}, "non-finite"),
        ({"features": X[:, :3]}, {}, "the width is 4"),
        ({"features": np.zeros(0)}, {}, "no tiles"),
        ({"features": X, "coords": XY[:5]}, {}, "one row per tile"),
        ({"other": X}, {}, "'features' or 'feats'"),
        ({"features": X}, {"encoder": "other"}, "the encoder is ours"),
        ({"features": X}, {"format_version": 2}, "newer"),
    ],
)
def test_a_bad_file_is_named(arrays, attrs, mention, tmp_path):
    for name in "ab":
        write_h5(tmp_path / f"in/{name}.h5", {"encoder": "ours"}, features=X)
    write_h5(tmp_path / "in/c.h5", attrs, **arrays)
    with pytest.raises(InputError, match=mention) as error:
        packed(tmp_path / "in", tmp_path, "abc")
    assert "c.h5" in str(error.value)


@pytest.mark.parametrize("shape", [(MAX_TILES + 1, 8), (8, MAX_WIDTH + 1), (MAX_TILES, MAX_WIDTH)])
def test_limits_are_checked_before_reading(shape, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("features", shape, np.float32, chunks=True)  # the last would take 65 GB
    with pytest.raises(InputError, match="The limits are"):
        read_features(FeatureFile(tmp_path / "a.h5"))


def test_two_files_for_one_slide_are_refused_and_letter_case_is_forgiven(tmp_path):
    for name in ("x/Ab", "x/cd", "x/CD"):
        write_h5(tmp_path / f"{name}.h5", features=X)
    folder = FeatureFolder(tmp_path)
    assert [folder.name_of(name) for name in ("aB", "cd", "CD", "Cd")] == ["Ab", "cd", "CD", None]
    write_h5(tmp_path / "y/Ab.h5", features=X)
    with pytest.raises(InputError, match="two files for slide Ab"):
        FeatureFolder(tmp_path)


def test_the_store_repacks_only_what_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SEGMENT_BYTES", 200)
    for number in range(9):
        write_h5(tmp_path / f"in/{number}.h5", features=X + number)
    names = list(map(str, range(9)))
    before, stat = packed(tmp_path / "in", tmp_path, names), (tmp_path / "in/4.h5").stat()
    write_h5(tmp_path / "in/4.h5", features=-X)
    os.utime(tmp_path / "in/4.h5", ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as `cp -p` would leave it
    after = packed(tmp_path / "in", tmp_path, names)
    assert [old != new for old, new in zip(before.entries, after.entries)] == [row == 4 for row in range(9)]
    assert all(np.array_equal(after[row].features, -X if row == 4 else X + row) for row in range(9))
    staged = after.store.copied(after.entries, tmp_path / "node")
    assert np.array_equal(staged.read(after.entries[8]).features, X + 8)
