"""The pages in a real browser, on a cohort whose names try to be more than text."""

import csv
import shutil

import pandas as pd
import pytest
from helpers import OWN, QUICK, finished, make_cohort, succeeds
from playwright.sync_api import sync_playwright

LABELS = ("<script>alert(1)</script>", "=1+1", "../../up", "${oc.env:HOME}", "$\\x$ a/b", "肺腺癌")
PAGES = ["multirun/report/index.html", "found/matches.html", "predicted/predictions.html"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages") / "work"
    table = make_cohort(folder, 36, labels=LABELS, prefix="=<i>$x$é")
    table.assign(organ="<b>../${organ}", site="@" + table.site).to_csv(folder / "slides.csv", index=False)
    succeeds(folder, "train", *OWN, *QUICK, "aggregator=abmil,mean", "fold=0,1", "dataset.name='../<u>$n$'")
    succeeds(folder, "evaluate", "methods=[mean,max]")
    succeeds(folder, "index", *OWN, "index=a.idx")
    succeeds(folder, "search", "index=a.idx", "query=features", "output_dir=found")
    run = finished(folder)[0]["folder"].parent
    succeeds(folder, "predict", f"runs='{run}'", *OWN, "output_dir=predicted")
    return folder


def test_text_stays_text_in_paths_spreadsheets_and_figures(folder):
    assert [path.name for path in folder.parent.iterdir()] == ["work"]
    assert all(run["folder"].parents[3] == folder / "multirun/runs" for run in finished(folder))
    for file in set(folder.rglob("*.csv")) - {folder / "slides.csv"}:
        assert not any(
            cell.startswith(("=", "@")) for row in csv.reader(file.read_text().splitlines()) for cell in row
        ), file
    assert set(pd.read_csv(folder / "predicted/predictions.csv").label.str.lstrip("'")) == set(LABELS)
    figure = next((folder / "multirun/report/figures").glob("confusion*.svg")).read_text()
    assert "<script>" not in figure and "$\\x$ a/b" in figure and "${oc.env:HOME}" in figure


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("name", PAGES)
def test_pages_in_a_browser(name, folder):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        trouble, address = [], (folder / name).as_uri()
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", address)) or trouble.append(request.url),
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda detail: trouble.append(detail))
        page.goto(address)
        assert page.locator("script").count() == 1 and page.locator("body i, body b, body u").count() == 0
        assert page.evaluate(
            "document.images.length > 0 && [...document.images].every(image => image.naturalWidth)"
        )
        table = page.locator("details[open] table").filter(has=page.locator("tbody tr:nth-child(2)")).first
        header = table.locator("th.number").last
        for descending in (False, True):
            header.click()
            cells = table.locator(f"td:nth-child({header.evaluate('cell => cell.cellIndex') + 1})")
            values = cells.evaluate_all("cells => cells.map(cell => +cell.dataset.number)")
            assert len(values) > 1 and values == sorted(values, reverse=descending)
        for media, width in (("screen", 1280), ("screen", 375), ("print", 718)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (media, width)
        assert not trouble
