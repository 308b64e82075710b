"""Each aggregator as its paper writes it, on the weights of one of our models.

The tests check our outputs and gradients against these, and the benchmarks time them.
Each function returns the logits and the training loss.
"""

import functools
import math

import torch
from nystrom_attention import NystromAttention
from torch import nn
from torch.nn import functional as F

from mil.aggregators.geometric import gnn


def cross_entropy(logits, label):
    return F.cross_entropy(logits[None], torch.tensor([label]))


def dense(layer, x, dropout=0.0):
    return F.dropout(F.relu(layer[0](x)), dropout, layer.training)


def gated(attention, x, dropout=0.0):
    (v, u), (v_bias, u_bias) = attention.gates.weight.chunk(2), attention.gates.bias.chunk(2)
    a = F.dropout(torch.tanh(F.linear(x, v, v_bias)), dropout, attention.training)
    b = F.dropout(torch.sigmoid(F.linear(x, u, u_bias)), dropout, attention.training)
    return attention.score(a * b).T.softmax(1)


def readout(module, x, label):
    logits = module.head(dense(module.hidden, gated(module.attention, x, 0.25) @ x, 0.25))[0]
    return logits, cross_entropy(logits, label)


def mean_pooling(model, x, edges, label):
    logits = model.head(x.mean(0))
    return logits, cross_entropy(logits, label)


def max_pooling(model, x, edges, label):
    logits = model.head(x.amax(0))
    return logits, cross_entropy(logits, label)


def abmil(model, x, edges, label):
    x = dense(model.tiles[1], dense(model.tiles[0], x))
    logits = model.head(gated(model.attention, x) @ x)[0]
    return logits, cross_entropy(logits, label)


def abmil_fc(model, x, edges, label):
    return readout(model.readout, dense(model.tiles, x, 0.25), label)


def varmil(model, x, edges, label):
    weights = model.attention(x).T.softmax(1)
    mean = weights @ x
    variance = weights @ (x - mean) ** 2 * (len(x) / (len(x) - 1) if len(x) > 1 else 0)
    logits = model.head(torch.cat([mean, variance], 1))[0]
    return logits, cross_entropy(logits, label)


def clam(model, x, edges, label):
    x = dense(model.tiles, x)
    weights = gated(model.attention, x)
    scores = model.head(weights @ x)
    logits = scores[0] if len(weights) == 1 else scores.diagonal()
    k = min(8, len(x) // 2)
    if not k:
        return logits, cross_entropy(logits, label)
    terms = []
    for c, head in enumerate(model.instance_heads):
        branch = weights[c if len(weights) > 1 else 0]
        top, bottom = branch.topk(k).indices, (-branch).topk(k).indices
        if c == label:
            terms.append(F.cross_entropy(head(x[torch.cat([top, bottom])]), torch.tensor([1] * k + [0] * k)))
        elif len(logits) > 2:
            terms.append(F.cross_entropy(head(x[top]), torch.tensor([0] * k)))
    return logits, 0.7 * cross_entropy(logits, label) + 0.3 * sum(terms) / len(terms)


def dsmil(model, x, edges, label):
    best, critical = model.instance_head(x).max(0)
    weights = (model.query(x) @ model.query(x[critical]).T / math.sqrt(128)).softmax(0)
    classes = len(best)
    logits = F.conv1d(
        (weights.T @ x)[None], model.head.weight.view(classes, classes, -1), model.head.bias
    ).flatten()
    return logits, (cross_entropy(logits, label) + cross_entropy(best, label)) / 2


@functools.cache
def _peer(width):
    with torch.random.fork_rng():
        return NystromAttention(width, width // 8, 8, width // 2, 6, dropout=0.1)


def nystrom(layer, x, **options):
    weights = {
        "to_qkv.weight": torch.cat([layer.query.weight, layer.key.weight, layer.value.weight]),
        "to_out.0.weight": layer.out[0].weight,
        "to_out.0.bias": layer.out[0].bias,
        "res_conv.weight": layer.residual.weight,
    }
    return torch.func.functional_call(_peer(x.shape[1]).train(layer.training), weights, (x[None],), options)


def transmil(model, x, edges, label):
    x = dense(model.tiles, x)
    side = math.ceil(math.sqrt(len(x)))
    x = torch.cat([model.token, x, x[: side * side - len(x)]])
    x = x + nystrom(model.first, model.first_norm(x))[0]
    image = x[1:].T.reshape(1, -1, side, side)
    image = image + sum(
        F.conv2d(image, conv.weight, conv.bias, padding="same", groups=x.shape[1])
        for conv in model.position.convolutions
    )
    x = torch.cat([x[:1], image[0].flatten(1).T])
    x = x + nystrom(model.second, model.second_norm(x))[0]
    logits = model.head(model.norm(x)[0])
    return logits, cross_entropy(logits, label)


class _Plain(nn.Module):
    """One of our convolutions, run by torch-geometric's own GENConv."""

    def __init__(self, convolution):
        super().__init__()
        self.convolution = convolution

    def forward(self, x, edges):
        return gnn.GENConv.forward(self.convolution, x, edges)


def patchgcn(model, x, edges, label):
    states = [dense(model.tiles, x, 0.25)]
    states.append(_Plain(model.convolutions[0])(states[0], edges))
    for convolution, norm in zip(model.convolutions[1:], model.norms):
        layer = gnn.DeepGCNLayer(_Plain(convolution), norm, nn.ReLU(), block="res", dropout=0.1)
        states.append(layer.train(model.training)(states[-1], edges))
    return readout(model.readout, dense(model.join, torch.cat(states, 1), 0.25), label)


def deepgraphconv(model, x, edges, label):
    for convolution in model.convolutions:
        x = F.relu(gnn.GINConv.forward(convolution, x, edges))
    return readout(model.readout, x, label)


def gtp(model, x, adjacency, label):
    x = F.normalize(model.convolution(adjacency @ x + x), dim=1)
    x = model.batch_norm(x)
    x, _, min_cut, orthogonality = gnn.dense_mincut_pool(x, adjacency, model.assign(x))
    x = torch.cat([model.token, x[0]])
    for block in model.blocks:
        q, k, v = (
            part.reshape(len(x), 8, -1).transpose(0, 1) for part in block.qkv(block.norm(x)).chunk(3, 1)
        )
        mixed = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v
        x = x + block.out(mixed.transpose(0, 1).reshape(x.shape))
        x = x + block.mlp(x)
    logits = model.head(model.norm(x)[0])
    return logits, cross_entropy(logits, label) + min_cut.nan_to_num() + orthogonality


VERSIONS = {
    "MeanPooling": mean_pooling,
    "MaxPooling": max_pooling,
    "ABMIL": abmil,
    "ABMILFC": abmil_fc,
    "VarMIL": varmil,
    "CLAM": clam,
    "DSMIL": dsmil,
    "TransMIL": transmil,
    "PatchGCN": patchgcn,
    "DeepGraphConv": deepgraphconv,
    "GTP": gtp,
}


def graph_for(model, bag, n):
    """The bag's graph as the textbook version takes it: an edge list, or GTP's dense matrix."""
    from mil.aggregators.graphs import Graph, edge_index

    if not isinstance(model.derivation, Graph):
        return None
    edges = edge_index(bag.derived, n)
    if not model.derivation.symmetric:
        return edges
    adjacency = torch.zeros(n, n)
    adjacency[edges[1], edges[0]] = 1
    return adjacency
