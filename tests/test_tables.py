"""Tables as people save them."""

import csv
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import OWN, SHARED, fails, real_data, succeeds
from hydra import compose, initialize_config_dir
from hypothesis import given
from hypothesis import strategies as st

from mil.cohort import tables
from mil.cohort.source import Source
from mil.csvfile import read_csv, write_csv
from mil.errors import InputError
from slidebench.config import CONF, plain
from slidebench.inputs import Inputs

HEADER = "slide_id,patient_id,diagnosis"
CASES = (
    list(csv.DictReader((SHARED / "tables" / "cases.csv").read_text().splitlines()))
    if SHARED.is_dir()
    else []
)


def load(tmp_path, text, targets=("label",), **settings):
    (tmp_path / "t.csv").write_text(text, newline="")
    return Source(tmp_path / "t.csv", **settings).load(targets)


def shared_case(case, tmp_path, targets):
    words = [word.replace("{dir}", str(SHARED / "tables")) for word in shlex.split(case["overrides"])]
    with initialize_config_dir(str(CONF)):
        config = plain(
            compose("check", ["dataset=custom", f"dataset.features={SHARED}/tcga/features", *words])
        )
    inputs = Inputs(tmp_path)
    slides = inputs.data(inputs.cohort(config["dataset"], targets), config["dataset"], None).cohort.slides
    columns = slides[["slide_id", "patient_id", *targets]].astype(str)
    return columns.apply(lambda column: column.str.upper().str.replace("TCGA-LU", "LU"))


@real_data
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_shared_cases(case, tmp_path):
    if case["outcome"] == "refuse":
        with pytest.raises(InputError, match=f"(?i){case['must_mention']}"):
            shared_case(case, tmp_path, ("label",))
        return
    for targets in [("label",)] + [("time", "event")] * (
        case["case"] not in ("gdc", "stamp", "clam", "unlabelled_rows")
    ):
        found = shared_case(case, tmp_path, targets)
        assert len(found) == 24
        pd.testing.assert_frame_equal(found, shared_case(CASES[0], tmp_path, targets))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + HEADER + "\r\n007,p1,A\r\n7,p2,None\r\n",
        "slide_id;patient_id;diagnosis\n007;p1;A\n7;p2;None\n",
        "slide_id\tpatient_id\tdiagnosis\n007.svs\tp1\tA\n7.SVS\tp2\tNone\n",
        "My cohort,,\n,,\nSlide ID,Patient ID,Diagnosis\n007.h5, p1 ,A\n\n7,p2,None\n,,\n",
        ","
        + HEADER
        + "\n0,007,p1,A\n1,7,p2,None\n2,8,p3,N/A\n3,9,p4,[Not Available]\n4,007,P1,a\n5,007,p1,A\n",
    ],
)
def test_ids_stay_text_in_every_form(text, tmp_path):
    slides = load(tmp_path, text).slides
    assert slides[["slide_id", "patient_id", "label"]].to_numpy().tolist() == [
        ["007", "p1", "A"],
        ["7", "p2", "None"],
    ]


def test_spaces_and_case_split_neither_patient_nor_class(tmp_path):
    slides = load(tmp_path, f"{HEADER}\na.1.svs,P1,luad\na.2.svs,p1\u00a0, LUAD\nb,P1,LUAD\n").slides
    assert list(slides.slide_id) == ["a.1", "a.2", "b"]
    assert set(slides.patient_id) == {"P1"} and set(slides.label) == {"LUAD"}


def test_unlabelled_rows_are_counted(tmp_path):
    cohort = load(tmp_path, f"{HEADER}\na,1,A\nb,2,\nc,3,NA\nd,4,unknown\n")
    assert len(cohort) == 1 and "3 slides with no diagnosis" in cohort.notes[0]


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (("1:DECEASED", "0:LIVING"), {}),
        (("Dead", "alive"), {}),
        (("1.0", "0.0"), {}),
        (("0", "1"), {"censored": "event"}),
        (("Dead", "Alive"), {"censored": "event"}),
    ],
)
def test_events(cells, settings, tmp_path):
    text = "slide_id;patient_id;survival_months;event\na;1;3,5;{}\nb;2;12;{}\n".format(*cells)
    slides = load(tmp_path, text, ("time", "event"), **settings).slides
    assert list(slides.event) == [1, 0] and list(slides.time) == [3.5, 12]


@pytest.mark.parametrize(
    ("text", "settings", "mention"),
    [
        (f"{HEADER}\na,1,A\na,1,B\n", {}, "a: A, B"),
        (f"{HEADER}\na,1,A\na,2,A\n", {}, "a: 1, 2"),
        (f"{HEADER}\na,,A\n", {}, "needs a patient"),
        ("slide_id,diagnosis\na,A\n", {}, "dataset.patient=null"),
        (f"{HEADER}\na,1,A,extra\n", {}, "line 2"),
        (f'{HEADER}\na,1,"A\n', {}, "quotation"),
        (f"{HEADER}\n", {}, "no rows"),
        (f"{HEADER}\na,1,A\n", {"where": {"diagnosis": "B"}}, "It has: A"),
        (f"{HEADER}\na,1,A\n", {"classes": {"Z": "A"}}, "names Z"),
    ],
)
def test_refusals(text, settings, mention, tmp_path):
    with pytest.raises(InputError, match=mention):
        load(tmp_path, text, **settings)


def test_encodings_are_not_guessed(tmp_path):
    (tmp_path / "t.csv").write_bytes(f"{HEADER}\na,1,é\n".encode("cp1252"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        Source(tmp_path / "t.csv").load()


def test_workbook_sheet_and_a_differently_named_patient_column(tmp_path):
    book = openpyxl.Workbook()
    for title, label in (("old", "X"), ("new", "A")):
        sheet = book.create_sheet(title)
        sheet.append(["PATIENT", "diagnosis"])
        sheet.append([7, label])
        sheet["A2"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "s.csv").write_text("case,slide_id\n007,s1\n007,s2\n")
    settings = {"slide_table": tmp_path / "s.csv", "patient": "PATIENT", "slide_table_patient": "case"}
    with pytest.raises(InputError, match="old, new"):
        Source(tmp_path / "t.xlsx", **settings).load()
    slides = Source(tmp_path / "t.xlsx", sheet="new", **settings).load().slides
    assert slides[["patient_id", "label"]].to_numpy().tolist() == [["007", "A"]] * 2


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 256 MiB"):
        Source(tmp_path / "t.csv").load()


@given(st.lists(st.text("=+-@'07a ,\"é", min_size=1), min_size=1, max_size=5))
def test_text_round_trips_and_is_never_a_formula(tmp_path_factory, texts):
    file = tmp_path_factory.mktemp("csv") / "t.csv"
    write_csv(file, pd.DataFrame({"slide_id": texts, "n": np.arange(len(texts))}))
    assert list(read_csv(file).slide_id) == texts
    assert not any(row[0][0] in "=@" and len(row[0]) > 1 for row in csv.reader(file.read_text().splitlines()))


def test_check_describes_the_cohort(cohort, tmp_path):
    cohort.loc[2, "diagnosis"] = None
    cohort["site"] = cohort.diagnosis.map({"A": "north", "B": "south"})
    cohort.to_csv(tmp_path / "slides.csv", index=False)
    (tmp_path / "features/slide003-0.h5").write_bytes((tmp_path / "features/slide005-0.h5").read_bytes())
    text = succeeds(tmp_path, "check", *OWN)
    for expected in ("29 slides of 23 patients", "A 12, B 11", "Hospitals (2)", "of width 12", "slide001-0"):
        assert expected in text
    assert "slide003-0 = slide005-0" in text and "AUROC of 1.00" in text


def test_slides_without_features_stop_the_run_unless_skipped(cohort, tmp_path):
    (tmp_path / "features/slide003-0.h5").unlink()
    for command in ("check", "train", "evaluate"):
        assert "slide003-0" in fails(tmp_path, command, *OWN)
    assert "29 slides" in succeeds(tmp_path, "check", *OWN, "dataset.skip_missing=true")
