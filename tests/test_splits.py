"""No patient is ever on both sides."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, real_data
from hypothesis import given
from hypothesis import strategies as st

from mil.cohort.cohort import Cohort
from mil.cohort.source import Source
from mil.cohort.split_files import FromFile
from mil.cohort.splits import BySite, KFold, MonteCarlo
from mil.errors import InputError


def slides(seed=0, patients=60):
    """Patients have up to three slides, and some have two labels or two hospitals."""
    rng = np.random.default_rng(seed)
    own = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    ids = [f"p{number}" for number in own]
    strata = np.where(rng.random(len(own)) < 0.05, 2, own % 2)
    sites = [f"h{number % 12}" for number in own]
    sites[0] = "h5"
    columns = {"patient_id": ids, "group": ids, "stratum": strata, "site": sites}
    return pd.DataFrame({"slide_id": [f"{row:03d}" for row in range(len(own))]} | columns)


@given(
    st.integers(0, 1000), st.sampled_from([MonteCarlo(), KFold(), BySite()]), st.sampled_from([0, 3, "tune"])
)
def test_patients_are_disjoint_in_any_row_order(seed, split, fold):
    table = slides(seed)
    roles = pd.Series(split.roles(table, fold))
    assert set(roles) == {"train", "test"} and roles.groupby(table.patient_id).nunique().max() == 1
    shuffled = table.sample(frac=1, random_state=seed)
    assert list(split.roles(shuffled.reset_index(drop=True), fold)) == list(roles[shuffled.index])


def test_monte_carlo_is_stratified_and_each_fold_is_new():
    table = slides(patients=100).assign(stratum=lambda frame: frame.patient_id.str[1:].astype(int) % 4 == 0)
    held_out = [table[MonteCarlo().roles(table, fold) == "test"] for fold in [*range(20), "tune"]]
    assert all(list(own.groupby("stratum").patient_id.nunique()) == [15, 5] for own in held_out)
    assert len({frozenset(own.slide_id) for own in held_out}) == 21
    assert list(MonteCarlo(seed=1).roles(table, 0)) != list(MonteCarlo().roles(table, 0))


@pytest.mark.parametrize(("split", "whole"), [(KFold(), "patient_id"), (BySite(), "site")])
def test_each_is_held_out_once(split, whole):
    table = slides()
    held_out = pd.DataFrame({fold: split.roles(table, fold) == "test" for fold in range(5)})
    assert (held_out.sum(axis=1) == 1).all() and (held_out.groupby(table[whole]).nunique() == 1).all(
        axis=None
    )


def test_copies_of_a_file_under_two_patients_stay_together():
    table = slides()
    contents = list(table.slide_id)
    contents[-1] = contents[0]
    linked = Cohort("c", table).linked(contents).slides
    assert all(len(set(MonteCarlo().roles(linked, fold)[[0, -1]])) == 1 for fold in range(20))


FILES = {
    "splits_0.csv": ",train,val,test\n0,007,7,9\n1,8,,\n",
    "splits_0_bool.csv": (
        ",train,val,test\n007,True,False,False\n8,True,False,False\n7,False,True,False\n9,False,False,True\n"
    ),
    "k=all.tsv": (
        "case_id\tslide_id\tfold_0\tfold_1\n"
        "a\t007\ttrain\ttest\nb\t8\ttrain\tval\nc\t7\tval\ttrain\nd\t9\ttest\ttrain\n"
    ),
    "slide_data.csv": "slide,mccv0,mccv1\n007,train,val\n8,train,\n7,,train\n9,val,train\n",
}


@pytest.mark.parametrize("name", FILES)
def test_split_files_keep_ids_and_refuse_leaks(name, tmp_path):
    (tmp_path / name).write_text(FILES[name])
    table = pd.DataFrame(
        {"slide_id": ["007", "7", "8", "9"], "patient_id": list("abcd"), "group": list("abcd")}
    )
    assert list(FromFile(tmp_path / name).roles(table, 0)) == ["train", "", "train", "test"]
    with pytest.raises(InputError, match="both sides: a"):
        FromFile(tmp_path / name).roles(table.replace("d", "a"), 0)


def test_a_fold_left_blank_is_named(tmp_path):
    (tmp_path / "folds.csv").write_text("slide_id,fold_0,fold_1\na,,train\nb,,test\n")
    with pytest.raises(InputError, match="has folds 1, not 0"):
        FromFile(tmp_path / "folds.csv").roles(slides(), 0)


@real_data
def test_the_published_lung_splits_leak():
    lung = Source(SHARED / "tcga/slides.csv", where={"organ": "lung"}).load().slides
    with pytest.raises(InputError, match="on both sides"):
        FromFile(SHARED / "tcga/published_splits").roles(lung, 0)
