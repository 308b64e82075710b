"""One vector per slide, compared by Euclidean distance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from mil.features.bags import Bags
from mil.features.derived import Derivation, Max, Mean
from retrieval.euclidean import Euclidean
from retrieval.methods.base import Coded, Gallery


@dataclass(frozen=True)
class MeanVector(Coded):
    @property
    def derivation(self) -> Derivation:
        return Mean()

    def gallery(self, codes: Sequence[np.ndarray], slides: pd.DataFrame, train: np.ndarray) -> Gallery:
        return Euclidean(codes)


@dataclass(frozen=True)
class MaxVector(MeanVector):
    @property
    def derivation(self) -> Derivation:
        return Max()


@dataclass(frozen=True)
class Embedding(MeanVector):
    """The vectors of a pretrained slide encoder."""

    reads_embeddings: ClassVar[bool] = True

    def codes(self, bags: Bags) -> list[np.ndarray]:
        return [bags[index].features[0].astype(np.float32) for index in range(len(bags))]
