"""Dual-stream MIL (Li, Li and Eliceiri, 2021)."""

import torch
from torch import nn

from mil.aggregators.base import Aggregator, Bag, Objective, Output
from mil.aggregators.layers import dense, over_tiles, pool


class DSMIL(Aggregator):
    """One stream finds each class's critical tile; the other attends to the tiles that resemble it."""

    replayable = True

    def __init__(self, width: int, outputs: int, query: int = 128, instance_weight: float = 0.5) -> None:
        super().__init__()
        self.instance_weight = instance_weight
        self.instance_head = nn.Linear(width, outputs)
        self.query = nn.Sequential(dense(width, query), nn.Linear(query, query), nn.Tanh())
        self.head = nn.Linear(outputs * width, outputs)

    def forward(self, bag: Bag, objective: Objective | None = None) -> Output:
        x = bag.features
        with torch.no_grad():  # only the critical tiles get a gradient, so only they are scored with one
            critical = self.instance_head(x).t().contiguous().argmax(1)
        queries = self.query(x)
        weights = over_tiles(queries @ (queries.index_select(0, critical).t() * queries.shape[1] ** -0.5))
        pooled = pool(weights, x).flatten()
        logits = self.head(pooled)
        losses = {}
        if objective and self.instance_weight:
            scores = (x[critical] * self.instance_head.weight).sum(1) + self.instance_head.bias
            losses["instance"] = self.instance_weight * objective.loss(scores)
        return Output(logits, pooled, lambda: weights[logits.argmax()], losses, 1 - self.instance_weight)
