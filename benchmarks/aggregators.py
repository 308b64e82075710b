"""Time per training step and peak memory of every aggregator, beside its textbook version and torchmil's.

Bags are synthetic. A step is forward, backward and AdamW, from float32 features in memory. Each
version runs in a process of its own, forked after the imports, and reports its growth in resident memory.
"""

import argparse
import multiprocessing
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import textbook
import torch
import yaml
from machine import describe
from torch import nn
from torchmil import models as torchmil

from mil.aggregators.base import Aggregator, Bag, Objective
from mil.aggregators.graphs import SpatialGraph
from mil.features.tiles import Tiles
from mil.precision import autocast, choose_precision
from slidebench.config import CONF, build

CPU = torch.device("cpu")
TORCHMIL = {  # set to our sizes; its graph models are other architectures
    "abmil": lambda d: torchmil.ABMIL(
        (d,),
        384,
        gated=True,
        feat_ext=nn.Sequential(nn.Linear(d, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()),
    ),
    "clam_sb": lambda d: torchmil.CLAM_SB(
        (d,), 256, k_sample=8, gated=True, feat_ext=nn.Sequential(nn.Linear(d, d // 2), nn.ReLU())
    ),
    "dsmil": lambda d: torchmil.DSMIL((d,), 128, nonlinear_q=True),
    "transmil": lambda d: torchmil.TransMIL((d,), d // 2, n_heads=8, n_landmarks=d // 4, dropout=0.1),
}


def make_step(name, version, n, width):
    model = build(yaml.safe_load((CONF / "aggregator" / f"{name}.yaml").read_text()), Aggregator, width, 2)
    side = int(np.sqrt(n)) + 1
    tiles = Tiles(torch.randn(n, width).numpy(), np.stack(np.divmod(np.arange(n), side), 1) * 256.0)
    # Finding neighbours is not part of a step, so any graph of the right degree will do.
    derivation = model.derivation
    if hasattr(derivation, "symmetric"):
        scattered = Tiles(tiles.features, tiles.coords if model.needs_coords else np.random.rand(n, 2))
        derived = SpatialGraph(8, derivation.symmetric)(scattered)
    else:
        derived = derivation(tiles) if derivation else None
    x = torch.from_numpy(tiles.features)
    if version == "torchmil":
        model = TORCHMIL[name](width)

        def loss():
            return sum(model.compute_loss(torch.ones(1), x[None])[1].values())

    elif version == "textbook":
        graph = textbook.graph_for(model, Bag(tiles, derived, CPU), n)

        def loss():
            return textbook.VERSIONS[type(model).__name__](model, x, graph, 1)[1]

    else:
        precision = choose_precision(version, CPU, model.work(n))
        objective = Objective(lambda logits: -logits.float().log_softmax(0)[1], 1)

        def loss():
            with autocast(precision, CPU):
                return model(Bag(tiles, derived, CPU), objective).loss(objective)

    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)  # for the peers too

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def serve(pipe, name, version, n, width):
    """Take a step whenever asked, and answer with its milliseconds and the peak MB so far."""
    make_step(name, version, 300, 64)()  # libraries load and threads start before memory is counted
    step = make_step(name, version, n, width)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = psutil.Process().memory_info().rss
    pipe.send("ready")
    while pipe.recv():
        started = time.perf_counter()
        step()
        seconds = time.perf_counter() - started
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        pipe.send((seconds * 1e3, (peak - before) / 1e6))


def measure(name, versions, n, width, seconds):
    """Each version's best time and its peak memory. They take turns, so a busy machine slows them alike."""
    pipes, found = {}, {version: [] for version in versions}
    for version in versions:
        pipes[version], theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(
            target=serve, args=(theirs, name, version, n, width)
        ).start()
        theirs.close()
        pipes[version].recv()
    started = time.perf_counter()
    for turn in range(30):
        if time.perf_counter() - started > seconds * (1 if turn > 1 else 6):
            break
        for version, pipe in pipes.items():
            pipe.send(True)
            found[version].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    return {version: (min(ms for ms, _ in own), own[-1][1]) for version, own in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--names", nargs="+", default=sorted(path.stem for path in (CONF / "aggregator").glob("*.yaml"))
    )
    parser.add_argument("--tiles", nargs="+", type=int, default=[1000, 8000, 45000])
    parser.add_argument("--widths", nargs="+", type=int, default=[384, 1024])
    parser.add_argument("--seconds", type=float, default=1.5, help="time to spend on each row")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe())
    print(
        "| aggregator | width | tiles | ms: auto | fp32 | textbook | torchmil | MB: auto | fp32 | textbook |"
        " torchmil |"
    )
    print("|---" * 11 + "|")
    rows = []
    for name in options.names:
        for width in options.widths:
            for n in options.tiles:
                versions = ["auto", "32-true", "textbook", *["torchmil"] * (name in TORCHMIL)]
                if name == "gtp" and n > 20_000:
                    versions.remove("textbook")  # its N × N matrices need over 24 GB
                found = measure(name, versions, n, width, options.seconds).values()
                ms, mb = np.array([*found, *[(np.nan, np.nan)] * 2][:4]).T
                cells = [f"{value:,.{int(value < 20)}f}".replace("nan", "–") for value in (*ms, *mb)]
                print(f"| {name} | {width} | {n:,} | {' | '.join(cells)} |", flush=True)
                peer_ms, peer_mb = np.fmin(*ms[2:]), np.fmin(*mb[2:])
                rows.append((name, peer_ms / ms[0], peer_ms / ms[1], mb[0] / peer_mb, mb[1] / peer_mb))
    ratios = np.log(
        pd.DataFrame(
            rows, columns=["name", "speed auto", "speed fp32", "memory auto", "memory fp32"]
        ).set_index("name")
    )
    print("\nGeometric means against the better peer:\n", np.exp(ratios.groupby("name").mean()).round(2))
    for title, chosen in (
        ("All", ratios),
        ("Without mean and max", ratios.drop(["mean", "max"], errors="ignore")),
    ):
        print(
            f"{title}:",
            np.exp(chosen.mean()).round(2).to_dict(),
            "least:",
            np.exp(chosen.iloc[:, :2].min()).round(2).to_dict(),
        )


if __name__ == "__main__":
    main()
