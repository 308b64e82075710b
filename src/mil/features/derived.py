"""Arrays that depend on a bag alone, such as its graph or its barcodes: computed once, cached by content."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from mil.features.tiles import Tiles
from mil.files import atomic, digest


@dataclass(frozen=True)
class Derivation(ABC):
    """Subclasses are frozen dataclasses, whose fields are part of the cache key."""

    needs_coords: ClassVar[bool] = False
    version: ClassVar[int] = 1  # raise it when the result changes

    @abstractmethod
    def __call__(self, tiles: Tiles) -> np.ndarray: ...

    @cached_property
    def key(self) -> str:
        return f"{type(self).__name__.lower()}-{digest(repr(self), self.version)[:8]}"


@dataclass(frozen=True)
class Mean(Derivation):
    def __call__(self, tiles: Tiles) -> np.ndarray:
        return np.asarray(tiles.features.mean(0, dtype=np.float64), np.float32)


@dataclass(frozen=True)
class Max(Derivation):
    def __call__(self, tiles: Tiles) -> np.ndarray:
        return np.asarray(tiles.features.max(0), np.float32)


class ArrayCache:
    """A folder of arrays. It is safe to share between processes and to delete."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def load(self, group: str, name: str) -> np.ndarray | None:
        try:
            return np.asarray(np.load(f"{self.root}/{group}/{name}.npy"))
        except (FileNotFoundError, ValueError, EOFError):  # absent, or cut short by a power failure
            return None

    def save(self, group: str, name: str, array: np.ndarray) -> np.ndarray:
        with (
            atomic(self.root / group / f"{name}.npy", durable=False) as temporary,
            temporary.open("wb") as file,
        ):
            np.save(file, array)
        return array

    def has(self, group: str, name: str) -> bool:
        return (self.root / group / f"{name}.npy").exists()

    def derive(self, derivation: Derivation, tiles: Tiles) -> np.ndarray:
        if tiles.digest is None:
            return derivation(tiles)
        found = self.load(derivation.key, tiles.digest)
        return self.save(derivation.key, tiles.digest, derivation(tiles)) if found is None else found
