"""Yottixel as a retrieval method."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mil.errors import require_number
from mil.files import digest
from retrieval.corpus import Corpus, Exclusion
from retrieval.methods.base import Coded, Distances, Gallery
from retrieval.yottixel.barcodes import COLOUR_GROUPS, Barcodes

BLOCK_BYTES = 2**24  # of barcodes; two blocks are in memory at a time, and each pair's result is cached
_WORDS_PER_SECOND = 1.5e10  # two AVX2 cores. Fixed, so that every machine chooses the same methods.


@dataclass(frozen=True)
class Yottixel(Coded):
    """For each barcode of the query, the least Hamming distance to the candidate's; then the median."""

    percent: float = 100
    seed: int = 0

    def __post_init__(self) -> None:
        require_number("percent", self.percent, 0.01, 100)

    @property
    def derivation(self) -> Barcodes:
        return Barcodes(self.percent, self.seed)

    def gallery(self, codes: Sequence[np.ndarray], slides: pd.DataFrame, train: np.ndarray) -> Gallery:
        from retrieval.yottixel.hamming import Packed, distances

        packed = Packed.of(codes)
        return lambda queries: distances(Packed.of(queries), packed)[0]

    def _words(self, corpus: Corpus, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """About how many barcodes each slide has, and their length."""
        tiles = corpus.bags.sizes()[rows]
        return np.maximum(tiles * self.percent / 100, np.minimum(tiles, COLOUR_GROUPS)), -(
            -corpus.bags.width // 64
        )

    def seconds(self, corpus: Corpus) -> float:
        sizes = (self._words(corpus, rows) for rows in corpus.organs.values())
        return float(sum(barcodes.sum() ** 2 / 2 * words for barcodes, words in sizes) / _WORDS_PER_SECOND)

    def notes(self, corpus: Corpus) -> list[str]:
        lacking = {
            "colours, so their mosaics group tiles by features": sum(
                not e.has_colors for e in corpus.bags.entries
            ),
            "coordinates, so their mosaics spread tiles by features": sum(
                not e.has_coords for e in corpus.bags.entries
            ),
        }
        return [
            f"{n:,} feature files have no {what}." for what, n in lacking.items() if n and self.percent < 100
        ]

    def measure(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Distances:
        barcodes, words = self._words(corpus, rows)
        block_of = (np.cumsum(barcodes) - barcodes) * words * 8 // BLOCK_BYTES
        blocks = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(block_of)) + 1)
        matrix = np.empty((len(rows), len(rows)), np.float32)
        for first, second in itertools.combinations_with_replacement(blocks, 2):
            there, back = self._block(corpus, rows[first], rows[second])
            matrix[np.ix_(first, second)], matrix[np.ix_(second, first)] = there, back.T
        return lambda queries: matrix[queries]

    def _block(self, corpus: Corpus, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        cache, group = corpus.bags.cache, f"distances-{self.derivation.key}"
        name = digest([corpus.bags.take(rows).digest() for rows in (first, second)])
        if (found := cache.load(group, name)) is not None:
            return found
        from retrieval.yottixel.hamming import Packed, distances

        queries = Packed.of(self.codes(corpus.bags.take(first)))
        gallery = queries if first[0] == second[0] else Packed.of(self.codes(corpus.bags.take(second)))
        return cache.save(group, name, distances(queries, gallery))
