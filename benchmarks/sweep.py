"""A lung sweep of AB-MIL beside other training loops on the same splits. Whole commands are timed."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from commands import timed
from machine import describe

HERE = Path(__file__).parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with slides.csv and features/")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--aggregator", default="abmil")
    parser.add_argument("--peers", nargs="+", type=Path, default=[HERE / "plain_loop.py"])
    options = parser.parse_args()
    print(describe())
    with tempfile.TemporaryDirectory() as out:
        ours, memory, _ = timed(
            *(sys.executable, "-m", "slidebench", "train", "dataset=custom", "dataset.where={organ:lung}"),
            *(f"dataset.table={options.data}/slides.csv", f"dataset.features={options.data}/features"),
            f"aggregator={options.aggregator}",
            *(f"fold=range({options.folds})", f"trainer.max_epochs={options.epochs}", f"output_dir={out}"),
        )
        scores = [json.loads(file.read_text())["auroc"] for file in Path(out).rglob("metrics.json")]
        print(f"slidebench: {ours:.0f} s, {memory:.0f} MB, AUROC {statistics.mean(scores):.3f}", flush=True)
        for peer in options.peers:
            splits = sorted(Path(out).rglob("split.csv"))
            seconds, memory, text = timed(
                sys.executable, peer, options.data, *splits, "--epochs", options.epochs
            )
            score = statistics.mean(map(float, text.split()[-len(splits) :]))
            print(
                f"{peer.stem}: {seconds:.0f} s, {memory:.0f} MB, AUROC {score:.3f}; {seconds / ours:.2f}×"
                " ours"
            )


if __name__ == "__main__":
    main()
