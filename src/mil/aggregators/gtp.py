"""The graph transformer for pathology (Zheng et al., 2022), with a sparse adjacency."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.graphs import SpatialGraph, degrees, neighbour_sum
from mil.aggregators.layers import full_precision
from mil.aggregators.nystrom import attend


class Block(nn.Module):
    """A pre-norm transformer block with no bias on queries, keys and values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def project(self, x: Tensor) -> Tensor:
        """(tokens, width) to queries, keys and values: (3, heads, tokens, width / heads)."""
        return self.qkv(self.norm(x)).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(attend(*self.project(x)).transpose(0, 1).flatten(1))
        return x + self.mlp(x)


class GTP(Aggregator):
    """One graph convolution, min-cut pooling of the tiles into clusters, and a transformer over those."""

    replayable = True

    def __init__(
        self,
        width: int,
        outputs: int,
        hidden: int = 64,
        clusters: int = 100,
        neighbours: int = 8,
        pooling_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.derivation = SpatialGraph(neighbours, symmetric=True)
        self.pooling_weight = pooling_weight
        self.convolution = nn.Linear(width, hidden)
        self.batch_norm = nn.BatchNorm1d(hidden)
        self.assign = nn.Linear(hidden, clusters)
        self.token = nn.Parameter(torch.zeros(1, hidden))
        self.blocks: Any = nn.ModuleList(Block(hidden, 8) for _ in range(3))
        self.norm = nn.LayerNorm(hidden)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x = F.linear(bag.features, self.convolution.weight)
        # All that follows is narrow, and sums over every tile, so it stays in full precision.
        with torch.autocast(x.device.type, enabled=False):
            x = full_precision(x)
            x = F.normalize(neighbour_sum(bag.derived, x) + x + self.convolution.bias, dim=1)
            norm = self.batch_norm
            batch = self.training and len(x) > 1  # one tile has no statistics of its own
            x = F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, batch)
            shares = self.assign(x).softmax(1)
            losses = self._pooling_losses(shares, bag.derived) if objective and self.pooling_weight else {}
            states = [torch.cat([self.token, shares.t() @ x])]
            for block in self.blocks:
                states.append(block(states[-1]))
            embedding = self.norm(states[-1][0])
            logits = self.head(embedding)

        def attention() -> Tensor:
            """The class token's attention to each cluster, shared out among that cluster's tiles."""
            rows = []
            for block, state in zip(self.blocks, states):
                queries, keys, _ = block.project(state)
                rows.append((queries[:, :1] @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1)[:, 0, 1:])
            return shares @ (torch.cat(rows).mean(0) / shares.sum(0).clamp_min(1e-12))

        return Output(logits, embedding, attention, losses)

    def _pooling_losses(self, shares: Tensor, graph: Tensor) -> dict[str, Tensor]:
        """The two losses of `torch_geometric.nn.dense_mincut_pool`."""
        within = (shares * neighbour_sum(graph, shares)).sum()
        volume = degrees(graph, len(shares)).to(shares.dtype) @ shares.square().sum(1)
        overlap = shares.t() @ shares
        ideal = torch.eye(len(overlap), device=overlap.device) * len(overlap) ** -0.5
        losses = {
            "min_cut": -within / volume.clamp_min(1e-12),
            "orthogonality": (overlap / overlap.norm() - ideal).norm(),
        }
        return {name: self.pooling_weight * loss for name, loss in losses.items()}
