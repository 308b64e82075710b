"""Yottixel's mosaics and distances against their definitions."""

import os
import subprocess
import sys
from pathlib import Path

import mosaics
import numpy as np
import pytest
from helpers import SHARED, real_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mil.features.tiles import Tiles
from mil.precision import choose_device
from retrieval.yottixel import kernel, products
from retrieval.yottixel.barcodes import barcodes, mosaic
from retrieval.yottixel.hamming import Packed, distances


def definition(query, candidate):
    bits = [x[:, 1:] < x[:, :-1] for x in (query, candidate)]
    return np.median((cdist(*bits, "hamming") * bits[0].shape[1]).round().min(1))


def bags(seed, width):
    rng = np.random.default_rng(seed)
    ramp = np.arange(width)[None]  # against its reverse, every bit differs
    return [
        ramp,
        -ramp,
        *(rng.integers(4, size=(n, width)) for n in rng.choice([1, 2, 7, 8, 9, 63, 64, 65, 130], 3)),
    ]


@given(st.integers(0, 999), st.sampled_from([2, 65, 66, 192, 768, 2560]))
def test_the_kernel_is_exact(seed, width):
    features = bags(seed, width)
    expected = np.array([[definition(a, b) for b in features] for a in features])
    codes = [barcodes(x) for x in features]
    everyone = Packed.of(codes)
    assert np.array_equal(distances(everyone, everyone), [expected, expected.T])
    assert np.array_equal(distances(Packed.of(codes[3:]), everyone), [expected[3:], expected.T[3:]])


@pytest.mark.skipif(
    "+avx512vpopcntdq" not in kernel._features, reason="the test above has run this CPU's only kernel"
)
def test_the_avx2_kernel_is_exact():
    code = (
        "import test_barcodes as t; assert type(t.kernel.KERNEL) is t.kernel.Lookup;"
        " t.test_the_kernel_is_exact()"
    )
    tests = Path(__file__).parent
    env = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2",
        "PYTHONPATH": f"{tests}:{tests.parent}/benchmarks",
    }
    subprocess.run([sys.executable, "-c", f"import conftest; {code}"], env=os.environ | env, check=True)


@pytest.mark.parametrize("width", [66, 130, 2560])
def test_matrix_products_give_the_same_distances(width, monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_VALUES", 2**16)
    rng = np.random.default_rng(4)
    codes = [barcodes(rng.normal(size=(n, width))) for n in (1, 2, 129, 128, 15)]
    codes.append(~codes[0])  # as far as barcodes can be
    codes += [barcodes(x) for x in bags(4, width)]
    found = products.distances_by_product(codes[1:], codes, choose_device("auto"))
    assert np.array_equal(found, distances(Packed.of(codes[1:]), Packed.of(codes)))


@pytest.mark.parametrize("percent", [5, 20, 50, 100])
def test_a_mosaic_takes_its_share_of_each_colour(percent):
    rng, sizes = np.random.default_rng(0), np.array([3, 10, 19, 20, 41, 60, 99, 100, 250])
    group = np.repeat(np.arange(9), sizes)
    colors = np.stack([group // 3, group % 3, group * 0], 1) * 100.0 + rng.normal(0, 0.5, (len(group), 3))
    kept = mosaic(
        Tiles(np.zeros((len(group), 2)), rng.integers(9, size=(len(group), 2)) * 1.0, colors), percent
    )
    assert len(set(kept)) == len(kept) and list(np.bincount(group[kept])) == list(
        np.maximum(sizes * percent // 100, 1)
    )


@pytest.mark.parametrize("n", [1, 2, 9, 300])
def test_mosaics_of_bare_features(n):
    kept = mosaic(Tiles(np.random.default_rng(0).normal(size=(n, 200))), 10)
    assert min(n, 9) <= len(set(kept)) == len(kept) <= max(min(n, 9), n // 10 + 9)


@real_data
def test_mosaics_spread_over_real_tissue_as_well_as_scikit_learns():
    tiles, group = mosaics.coloured(
        min((SHARED / "coords").glob("*.h5"), key=lambda path: -path.stat().st_size)
    )
    ours, theirs = (
        mosaics.spread(tiles, group, method(tiles, 5)) for method in (mosaic, mosaics.with_scikit_learn)
    )
    assert ours < 1.01 * theirs
