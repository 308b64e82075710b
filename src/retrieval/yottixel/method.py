"""Yottixel as a retrieval method."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mil.errors import require_choice, require_number
from mil.features.bags import Bags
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
    device: str = field(default="cpu", repr=False)  # every device gives the same distances

    def __post_init__(self) -> None:
        require_number("percent", self.percent, 0.01, 100)
        require_choice("barcode_device", self.device, ("cpu", "cuda"))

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

    def _blocks(self, corpus: Corpus, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each pair of blocks, as positions among `rows`."""
        barcodes, words = self._words(corpus, rows)
        block_of = (np.cumsum(barcodes) - barcodes) * words * 8 // BLOCK_BYTES
        blocks = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(block_of)) + 1)
        return list(itertools.combinations_with_replacement(blocks, 2))

    def measure(self, corpus: Corpus, rows: np.ndarray, exclusion: Exclusion) -> Distances:
        matrix = np.empty((len(rows), len(rows)), np.float32)
        for first, second in self._blocks(corpus, rows):
            there, back = self.compute(corpus.bags, (rows[first], rows[second]))
            matrix[np.ix_(first, second)], matrix[np.ix_(second, first)] = there, back.T
        return lambda queries: matrix[queries]

    def _cached_as(self, bags: Bags, piece: Any) -> tuple[str, str]:
        return f"distances-{self.derivation.key}", digest([bags.take(rows).digest() for rows in piece])

    def pieces(self, corpus: Corpus) -> list[Any]:
        pieces = (
            [rows[block].tolist() for block in pair]
            for rows in corpus.organs.values()
            for pair in self._blocks(corpus, rows)
        )
        return [piece for piece in pieces if not corpus.bags.cache.has(*self._cached_as(corpus.bags, piece))]

    def compute(self, bags: Bags, piece: Any) -> np.ndarray:
        place, (first, second) = self._cached_as(bags, piece), piece
        if (found := bags.cache.load(*place)) is not None:
            return found
        queries = self.codes(bags.take(first))
        gallery = queries if first[0] == second[0] else self.codes(bags.take(second))
        if self.device != "cpu":
            from mil.precision import choose_device
            from retrieval.yottixel.products import distances_by_product

            device = choose_device(self.device, key="barcode_device", remedy="barcode_device=cpu")
            return bags.cache.save(*place, distances_by_product(queries, gallery, device))
        from retrieval.yottixel.hamming import Packed, distances

        packed = Packed.of(queries)
        return bags.cache.save(
            *place, distances(packed, packed if gallery is queries else Packed.of(gallery))
        )
