"""Queries against large synthetic archives: with the index open, beside FAISS, and as a whole command."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
from commands import timed
from machine import describe

import slidebench
from retrieval.archive.storage import opened


def median_ms(function):
    times = []
    for _ in range(12):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[2:])


def measure(title, target, codes, query, folder):
    ids = [f"{number:06d}" for number in range(len(codes))]
    facts = {"label": "A", "organ": "all", "site": "one", "synthetic": 1}
    with opened(folder / f"{title}.idx", writing=True) as archive:
        archive.add_method(
            title, {"node": {"_target_": target}, "width": 768, "provenance": {}}, [], codes[0]
        )
        archive.add(
            pd.DataFrame({"slide_id": ids, "patient_id": ids, "digest": ids} | facts), {title: codes}, []
        )
    index = slidebench.open_index(folder / f"{title}.idx")
    np.save(folder / "query.npy", query)
    open_ms = median_ms(lambda: index.search(query))
    whole = timed(
        sys.executable, "-m", "slidebench", "search", f"index={title}.idx", "query=query.npy", cwd=folder
    )[0]
    print(
        f"{title}, {len(codes):,} slides: {open_ms:.1f} ms a query with the index open; the command takes"
        f" {whole:.1f} s"
    )
    return index.search(query).table.slide_id.astype(int).tolist()


def main():
    rng = np.random.default_rng(0)
    print(describe())
    with tempfile.TemporaryDirectory() as name:
        vectors, query = (
            rng.standard_normal((100_000, 768), np.float32),
            rng.standard_normal((250, 768), np.float32),
        )
        found = measure("vectors", "retrieval.methods.vectors.MeanVector", vectors, query[:1], Path(name))
        flat = faiss.IndexFlatL2(768)
        flat.add(vectors)
        assert flat.search(query[:1], 5)[1][0].tolist() == found
        print(
            f"FAISS's flat index: {median_ms(lambda: flat.search(query[:1], 5)):.1f} ms, with the same"
            " matches"
        )
        measure(
            "barcodes",
            "retrieval.yottixel.method.Yottixel",
            rng.integers(2**63, size=(10_000, 250, 12), dtype=np.uint64),
            query,
            Path(name),
        )


if __name__ == "__main__":
    main()
