"""`index` and `search`."""

import functools
import os
import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest
from helpers import OWN, Command, evaluate, fails, make_cohort, succeeds, write_h5
from scipy.spatial.distance import cdist
from test_retrieval import LEARNED

import slidebench
from mil.errors import InputError
from retrieval.euclidean import Euclidean

METHODS = ["mean", "max", "yottixel_20", "yottixel_100", "abmil", "cross_site", "fusion", "per_organ"]
INDEX = ["index", *OWN, "index=a.idx", "logger=none"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    slides = make_cohort(folder, 48, signal=0.4)
    slides.assign(organ=np.where(slides.patient_id < "patient024", "lung", "skin")).to_csv(
        folder / "slides.csv", index=False
    )
    settings = [f"methods=[{','.join(METHODS)}]", *LEARNED]
    evaluate(folder, *OWN, *settings)
    assert "0 to train" in succeeds(folder, *INDEX, *settings)
    return folder


@pytest.mark.parametrize("exclude", ["patient", "site"])
@pytest.mark.parametrize("method", METHODS)
def test_search_finds_what_evaluate_finds(method, exclude, archive):
    index = slidebench.open_index(archive / "a.idx", method)
    expected = pd.read_csv(archive / "multirun/report/neighbours.csv").query(
        "method == @method and exclude == @exclude"
    )
    for slide in pd.read_csv(archive / "slides.csv").itertuples():
        found = index.search(archive / f"features/{slide.slide_id}.h5", 3, slide.organ, exclude).table
        own = expected[expected["query"] == slide.slide_id]
        assert list(found.slide_id) == list(own.slide_id)
        assert list(found.distance) == pytest.approx(list(own.distance), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_new_slide_from_a_known_hospital(method, archive):
    features = np.random.default_rng(0).normal(size=(15, 12))
    matches = slidebench.open_index(archive / "a.idx", method).search(
        features, k=7, site="SITE1", organ="Lung"
    )
    assert (
        len(matches.table) == 7
        and "site1" not in set(matches.table.site)
        and set(matches.table.organ) == {"lung"}
    )
    assert matches.diagnosis == matches.table.diagnosis.mode()[0]


def test_the_command_on_a_folder(archive, tmp_path):
    succeeds(archive, "search", "index=a.idx", "query=features", "k=2", f"output_dir={tmp_path}")
    matches = pd.read_csv(tmp_path / "matches.csv")
    assert list(matches)[:6] == ["query", "rank", "slide_id", "patient_id", "diagnosis", "distance"]
    first = matches[matches["rank"] == 1]
    assert len(first) == 60 and (first["query"] == first.slide_id).all() and (first.distance == 0).all()
    assert "data:image/jpeg" in (tmp_path / "matches.html").read_text()


def test_one_query_and_many_give_the_same_distances():
    vectors = (1000 + np.random.default_rng(0).normal(size=(300, 50))).astype(np.float32)
    gallery = Euclidean(vectors)
    assert np.allclose(gallery(vectors[:9]), cdist(vectors[:9], vectors), rtol=1e-6)
    assert np.array_equal(gallery(vectors[:9]), np.vstack([gallery([vector]) for vector in vectors[:9]]))


def held(folder):
    index = slidebench.open_index(folder / "a.idx")
    return sorted(index.search(np.zeros(12), k=1000).table.slide_id)


def die_at_statement(start):
    """Be killed at the last moment before an SQL statement, with the changes so far spilled to the file."""
    connect = sqlite3.connect

    def doomed(*arguments, **options):
        sql = connect(*arguments, **options)
        sql.execute("PRAGMA cache_size = 1")
        sql.set_trace_callback(lambda statement: statement.startswith(start) and os.kill(os.getpid(), 9))
        return sql

    sqlite3.connect = doomed


def test_adding_and_removing_are_whole_or_not_at_all(cohort, tmp_path):
    def killed(statement, *words):
        assert (
            Command(tmp_path, *words, before=functools.partial(die_at_statement, statement)).wait().code == -9
        )

    killed("COMMIT", *INDEX)
    with pytest.raises(InputError, match="no archive"):
        held(tmp_path)
    succeeds(tmp_path, *INDEX, "methods=[yottixel_100]")
    new = make_cohort(tmp_path / "new", 8, seed=1, prefix="new")
    add = ["index", "index=a.idx", "dataset.table=new/slides.csv", "dataset.features=new/features"]
    remove = ["index", "index=a.idx", "remove=[slide003-0,slide005-0.h5]"]
    for statement, words in (("INSERT INTO codes", add), ("COMMIT", add), ("COMMIT", remove)):
        killed(statement, *words)
        assert held(tmp_path) == list(cohort.slide_id)
    assert "no slide nobody" in fails(tmp_path, "index", "index=a.idx", "remove=[slide003-0,nobody]")
    shutil.rmtree(tmp_path / "features")  # the old slides' files are not needed
    succeeds(tmp_path, *add)
    succeeds(tmp_path, *remove)
    assert held(tmp_path) == sorted({*cohort.slide_id, *new.slide_id} - {"slide003-0", "slide005-0"})
    assert b"patient003" not in (tmp_path / "a.idx").read_bytes().replace(b"newpatient", b"")
    assert "made for yottixel_100" in fails(tmp_path, *add, "methods=[mean]")


def test_refusals(cohort, tmp_path):
    for name in cohort.slide_id:
        write_h5(tmp_path / f"features/{name}.h5", {"encoder": "one"}, features=np.ones((2, 12)))
    succeeds(tmp_path, *INDEX)
    write_h5(tmp_path / "other.h5", {"encoder": "two"}, features=np.ones((2, 12)))
    write_h5(tmp_path / "new.h5", features=np.zeros((2, 12)))
    search = ["search", "index=a.idx"]
    assert "encoder is one, found two" in fails(tmp_path, *search, "query=other.h5")
    assert "patient=ID" in fails(tmp_path, *search, "query=new.h5", "exclude=patient")
    table = (tmp_path / "slides.csv").read_bytes()
    assert "cannot be used as an archive" in fails(tmp_path, *INDEX, "index=slides.csv")
    assert (tmp_path / "slides.csv").read_bytes() == table
    sqlite3.connect(tmp_path / "a.idx", isolation_level=None).execute("PRAGMA user_version = 2")
    assert "newer" in fails(tmp_path, *search, "query=new.h5")
