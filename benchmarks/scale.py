"""Whole commands on synthetic cohorts of the sizes that slidebench promises to handle."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from commands import timed
from machine import describe
from synthetic import DATA, write_cohort

from mil.files import read_json, write_json


def run(title, folder, *words):
    seconds, memory, _ = timed(sys.executable, "-m", "slidebench", *words, cwd=folder)
    print(f"{title}: {seconds:.1f} s, {memory:,.0f} MB", flush=True)


def until(title, folder, words, reached):
    """Time a command until `reached()`, and then stop it."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "slidebench", *words],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while not reached():
        assert process.poll() is None, f"{words} ended early"
        time.sleep(0.3)
    seconds, family = (
        time.perf_counter() - started,
        [parent := psutil.Process(process.pid), *parent.children(True)],
    )
    print(
        f"{title}: {seconds:.1f} s, {sum(p.memory_full_info().pss for p in family) / 1e6:,.0f} MB", flush=True
    )
    process.terminate()
    process.wait()


def retrieval(folder):
    """10,000 embeddings of width 768 in 17 organs, with 60 diagnoses."""
    sizes = [1700, 1300, 1000, 900, 800, 700, 600, 500, 500, 400, 400, 300, 300, 200, 200, 100, 100]
    write_cohort(folder, [(768,)] * 10_000, np.repeat(np.arange(17), sizes), [4] * 9 + [3] * 8)
    words = "evaluate", *DATA, "methods=[titan,mean,max]", "methods.titan.features=features"
    run("evaluate, three vector methods on 10,000 slides", folder, *words)


def cohorts(folder):
    """From the command to the first training step, once the features are packed."""
    for slides in (3_000, 30_000):
        write_cohort(own := folder / str(slides), [(16, 192)] * slides)
        run(f"check, packing {slides:,} slides", own, "check", *DATA)

        def training(own=own):
            return any(
                "epochs" in read_json(file) for file in own.glob("multirun/runs/*/*/*/*/progress.json")
            )

        until(f"train, starting on {slides:,} slides", own, ["train", *DATA], training)


def grid(folder):
    """The aggregation study's 14,400 runs: planning them, and then, with copies of 360 real ones, the report."""
    write_cohort(folder / "base", [(4, 16)] * 900, np.arange(900) % 9)
    for encoder in "abcd":
        write_cohort(folder / encoder, [(4, 16 + ord(encoder) % 4)] * 900, np.arange(900) % 9)
    axes = [
        *(
            "dataset=custom",
            "dataset.synthetic=true",
            "dataset.table=base/slides.csv",
            "logger=none",
            "trainer.max_epochs=1",
        ),
        "dataset.features=" + ",".join(f"{folder}/{encoder}/{encoder}" for encoder in "abcd"),
        "dataset.where=" + ",".join(f"{{organ:'organ {organ}'}}" for organ in range(9)),
        "aggregator=abmil,abmil_fc,abmil_fc_big,varmil,clam_sb,clam_mb,dsmil,transmil,mean,max",
    ]
    for encoder in "abcd":
        (folder / encoder / "features").rename(folder / encoder / encoder)
    whole = ["train", *axes, "fold=range(20)", "seed=0,2024"]
    if "SLURM_CONF" in os.environ:
        held = ["launcher=slurm", "+hydra.launcher.additional_parameters.hold=true"]
        until(
            "train, planning and submitting 14,400 runs to Slurm",
            folder,
            whole + held,
            lambda: subprocess.check_output(["squeue", "-h"]),
        )
        subprocess.run(["scancel", "--state=PENDING"], check=True)
    else:
        until(
            "train, planning 14,400 runs",
            folder,
            whole,
            lambda: list(folder.glob("multirun/cache/plans/jobs-*")),
        )
    run("status, 14,400 waiting", folder, "status")
    shutil.rmtree(folder / "multirun/runs")
    run("train, 360 runs of one epoch", folder, "train", *axes)
    rng = np.random.default_rng(0)
    for file in list(folder.rglob("metrics.json")):
        metrics = read_json(file)
        for number in range(1, 40):
            copy = file.parent.with_name(f"fold-{number}-copy")
            shutil.copytree(file.parent, copy, copy_function=os.link)
            changes = {
                "fold": number // 2,
                "seed": number % 2,
                "auroc": rng.uniform(0.7, 0.9),
                "digest": f"{metrics['digest']}{number}",
            }
            write_json(copy / "metrics.json", metrics | changes, durable=False)
    run("status, 14,400 finished", folder, "status")
    run("evaluate, 14,400 runs", folder, "evaluate", "methods=[]")


def clinical(folder):
    """Every command on 24 bags of 2,000 to 45,000 tiles of width 1,024."""
    write_cohort(folder, [(int(tiles), 1024) for tiles in np.geomspace(2000, 45_000, 24)])
    run("check", folder, "check", *DATA)
    run("train, one epoch of abmil", folder, "train", *DATA, "trainer.max_epochs=1")
    run("evaluate, mean and yottixel_20", folder, "evaluate", *DATA, "methods=[mean,yottixel_20]")
    one = "predict", "runs=multirun/runs", "features=features/s23.h5", "output_dir=out"
    run("predict, 45,000 tiles with their heatmap", folder, *one)
    run("predict, the same without", folder, *one, "heatmaps=false")
    run("index, yottixel_20", folder, "index", *DATA, "methods=[yottixel_20]", "index=a.idx")
    run("search, 45,000 tiles", folder, "search", "index=a.idx", "query=features/s23.h5")


def main():
    parts = {part.__name__: part for part in (retrieval, cohorts, grid, clinical)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    options = parser.parse_args()
    print(describe())
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options.keep / name if options.keep else Path(folder))


if __name__ == "__main__":
    main()
