"""Nearest-neighbour graphs over tiles, and sums over them that keep nothing per edge.

A graph is one int32 array (2, N + 1 + edges). Row 0 is the adjacency in CSR form, offsets then
sources, and row 1 is its transpose, which the backward pass needs.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mil.features.derived import Derivation
from mil.features.tiles import Tiles

_BLOCK_VALUES = 2**24


@dataclass(frozen=True)
class Graph(Derivation):
    """Each tile hears from its nearest others on the same slide."""

    neighbours: int = 8
    symmetric: bool = False

    @abstractmethod
    def nearest(self, tiles: Tiles, k: int) -> np.ndarray:
        """(N, k) rows of each tile's nearest others, for 0 < k < N."""

    def __call__(self, tiles: Tiles) -> np.ndarray:
        from scipy import sparse

        n = len(tiles)
        parts = (
            [np.arange(n)]
            if tiles.slide is None
            else [np.flatnonzero(tiles.slide == s) for s in np.unique(tiles.slide)]
        )
        edges = [np.zeros((2, 0), int)]
        for rows in parts:
            if k := min(self.neighbours, len(rows) - 1):
                nearest = self.nearest(tiles if len(rows) == n else tiles.take(rows), k)
                edges.append(np.stack([rows.repeat(k), rows[nearest].ravel()]))
        targets, sources = np.concatenate(edges, axis=1)
        adjacency = sparse.csr_array((np.ones(len(targets), bool), (targets, sources)), shape=(n, n))
        if self.symmetric:
            adjacency = adjacency + adjacency.T
        return np.array(
            [np.concatenate([a.indptr, a.indices]) for a in (adjacency, adjacency.T.tocsr())], np.int32
        )


@dataclass(frozen=True)
class SpatialGraph(Graph):
    needs_coords: ClassVar[bool] = True

    def nearest(self, tiles: Tiles, k: int) -> np.ndarray:
        from scipy.spatial import KDTree

        if tiles.coords is None:
            raise ValueError("a spatial graph needs the tiles' coordinates")
        order = np.lexsort(tiles.coords.T)  # a grid is full of ties; this breaks them alike in any file order
        found = KDTree(tiles.coords[order]).query(tiles.coords, k + 1)[1]
        found = order[found]
        itself_last = np.argsort(found == np.arange(len(tiles))[:, None], axis=1, kind="stable")
        return np.take_along_axis(found, itself_last[:, :k], axis=1)


@dataclass(frozen=True)
class FeatureGraph(Graph):
    def nearest(self, tiles: Tiles, k: int) -> np.ndarray:
        with torch.autocast("cpu", enabled=False):
            x = torch.as_tensor(tiles.features).float()
            x = x - x.mean(0)
            norms = x.square().sum(1)
            found = []
            step = max(_BLOCK_VALUES // len(x), 1)
            for start in range(0, len(x), step):
                distances = torch.addmm(norms, x[start : start + step], x.t(), alpha=-2)
                distances.diagonal(start).fill_(torch.inf)
                found.append(distances.topk(k, largest=False).indices)
        return torch.cat(found).numpy()


def _gather(csr: Tensor, x: Tensor) -> Tensor:
    return F.embedding_bag(
        csr[len(x) + 1 :], x.contiguous(), csr[: len(x) + 1], mode="sum", include_last_offset=True
    )


class _NeighbourSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Tensor, x: Tensor) -> Tensor:
        ctx.transposed = graph[1]
        return _gather(graph[0], x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _gather(ctx.transposed, gradient)


def neighbour_sum(graph: Tensor, x: Tensor) -> Tensor:
    """A @ x."""
    return _NeighbourSum.apply(graph, x)


def degrees(graph: Tensor, n: int) -> Tensor:
    return graph[0, : n + 1].diff()


def edge_index(graph: Tensor, n: int) -> Tensor:
    """Sources and targets, as torch-geometric takes them."""
    sources = graph[0, n + 1 :].long()
    return torch.stack([sources, torch.repeat_interleave(degrees(graph, n).long(), output_size=len(sources))])
