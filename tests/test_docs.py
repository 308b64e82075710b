"""The manual's commands and examples run. `console` blocks need a cluster or an install, and are left out."""

import pickle
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, make_cohort, no_figures, succeeds
from test_slides import tissue, write_pyramid

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(bash|python)\n(.*?)```", re.S)


def shortened(line):
    """The same command on two folds of one epoch."""
    words = shlex.split(re.sub(r"range\(\d+\)", "range(2)", line))
    words = [words[1].removesuffix(".py"), *words[2:]] if words[0] == "python" else words[1:]
    if words[0] in ("train", "evaluate"):
        words += ["launcher=serial", "logger=none", "trainer.max_epochs=1"]
    return words


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    for name, prefix, seed in (("new", "new", 1), (".", "", 0)):
        table = make_cohort(tmp_path / name, 12, labels=("LUAD", "LUSC"), seed=seed, prefix=prefix)
        table.assign(organ="lung").to_csv(tmp_path / f"{prefix or 'slides'}.csv", index=False)
    make_cohort(tmp_path / "wide", 2, width=48)
    for name in ("new", "wide"):
        (tmp_path / name / "features").rename(tmp_path / f"{name}_features")
    shutil.copy(tmp_path / "new_features/newslide001-0.h5", tmp_path / "new_slide.h5")
    shutil.copytree(ROOT / "docs/examples/my_models", tmp_path / "my_models")
    (tmp_path / "scans").mkdir()
    write_pyramid(tmp_path / "scans/a.tiff", tissue())
    (tmp_path / "TCGA_TITAN_features.pkl").write_bytes(
        pickle.dumps({"filenames": ["a.1"], "embeddings": np.ones((1, 4))})
    )
    data = ""
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True)
            continue
        for line in block.splitlines():
            if line.startswith("DATA="):
                data = shlex.split(line)[0].removeprefix("DATA=")
            elif line:
                succeeds(tmp_path, *shortened(line.replace("$DATA", data)), before=no_figures)


def test_links_and_named_tests_exist():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    for page in PAGES:
        text = page.read_text()
        assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
