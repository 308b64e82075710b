"""An aggregator of one's own."""

from torch import nn

from mil.aggregators.base import Aggregator, Output


class TopK(Aggregator):
    """The mean of the k tiles that score highest."""

    def __init__(self, width, outputs, k):
        super().__init__()
        self.k, self.score, self.head = k, nn.Linear(width, 1), nn.Linear(width, outputs)

    def forward(self, bag, objective=None):
        scores = self.score(bag.features)[:, 0].sigmoid()
        best = scores.topk(min(self.k, len(scores)))
        pooled = (best.values[:, None] * bag.features[best.indices]).mean(0)
        return Output(self.head(pooled), embedding=pooled, attention=lambda: scores)
