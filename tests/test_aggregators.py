"""Every file in conf/aggregator gets these tests."""

import numpy as np
import pytest
import textbook
import torch
import yaml
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from mil.aggregators.base import Aggregator, Objective
from mil.aggregators.graphs import FeatureGraph, SpatialGraph, edge_index
from mil.aggregators.layers import Dropout, GatedAttention
from mil.aggregators.nystrom import NystromAttention
from mil.features.tiles import Tiles, join
from slidebench.config import CONF, build

NAMES = sorted(path.stem for path in (CONF / "aggregator").glob("*.yaml"))
every = pytest.mark.parametrize("name", NAMES)

# For width 1024 and two classes. The study's Patch-GCN has 256 more, in a LayerNorm that it never uses.
PUBLISHED = {
    **{"abmil": 1_182_851, "abmil_fc": 919_555, "abmil_fc_big": 1_116_931, "varmil": 529_411},
    **{"clam_sb": 790_791, "clam_mb": 791_048, "dsmil": 153_860, "transmil": 2_672_146},
    **{"patchgcn": 1_382_278 - 256, "deepgraphconv": 789_507, "gtp": 172_390, "mean": 2_050, "max": 2_050},
}


def make(name, width=32, outputs=2, **settings):
    torch.manual_seed(0)
    return build(
        yaml.safe_load((CONF / "aggregator" / f"{name}.yaml").read_text()) | settings,
        Aggregator,
        width,
        outputs,
    )


def random_tiles(n, width=32, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    side = int(np.sqrt(n * 1.5)) + 1
    cells = rng.permutation(side * side)[:n]
    return Tiles(
        (scale * rng.normal(size=(n, width))).astype(np.float32), np.stack(np.divmod(cells, side), 1) * 256.0
    )


def objective(label=1):
    return Objective(lambda logits: -logits.log_softmax(0)[label], label)


def step(model, tiles):
    output = model(model.bag(tiles), objective())
    return output, output.loss(objective())


def assert_finite_gradients(model, loss):
    loss.backward()
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    assert loss.isfinite() and gradients and all(gradient.isfinite().all() for gradient in gradients)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@every
def test_parameter_count(name):
    if name not in PUBLISHED:
        pytest.skip("no published count")
    assert sum(p.numel() for p in make(name, 1024).parameters()) == PUBLISHED[name]


@every
@pytest.mark.parametrize(
    ("n", "classes", "scale"), [(1, 2, 1), (2, 2, 1), (15, 3, 1), (130, 2, 1), (40, 2, 300)]
)
def test_outputs_and_gradients_equal_the_textbook(name, n, classes, scale, float64):
    model = make(name, 40, classes).eval()
    if type(model).__name__ not in textbook.VERSIONS:
        pytest.skip("no textbook version")
    if scale > 1 and not model.needs_coords:
        scale = 3  # huge features are for Patch-GCN's shifted softmax; others would only saturate
    for parameter in model.parameters():  # zero biases would hide a missing one
        parameter.data += 0.02 * torch.randn_like(parameter)
    tiles = random_tiles(n, 40, scale=scale)
    output, loss = step(model, tiles)
    graph = textbook.graph_for(model, model.bag(tiles), n)
    logits, expected = textbook.VERSIONS[type(model).__name__](
        model, torch.tensor(tiles.features).double(), graph, 1
    )
    torch.testing.assert_close((output.logits, loss), (logits, expected), rtol=1e-6, atol=1e-6)
    if expected.isfinite() and not (
        n == 1 and model.needs_coords
    ):  # torch-geometric divides 0 by 0 with no edges
        ours, theirs = (
            torch.autograd.grad(x, list(model.parameters()), materialize_grads=True) for x in (loss, expected)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


@every
def test_gradients_equal_finite_differences(name, float64):
    model, tiles = make(name).eval(), random_tiles(20)
    parameters = list(model.parameters())
    direction = [torch.randn_like(p) for p in parameters]
    gradients = torch.autograd.grad(step(model, tiles)[1], parameters, materialize_grads=True)
    losses = []
    for move in (1e-7, -2e-7):
        for parameter, d in zip(parameters, direction):
            parameter.data += move * d
        losses.append(step(model, tiles)[1].item())
    slope = sum((g * d).sum().item() for g, d in zip(gradients, direction))
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-7, rel=1e-3)


@every
@pytest.mark.parametrize(("n", "width"), [(1, 32), (2, 7), (15, 100), (16, 1), (3, 1536), (50_000, 16)])
def test_any_bag_trains_and_gets_a_score_per_tile(name, n, width):
    model = make(name, width)
    bag = model.bag(random_tiles(n, width))
    assert_finite_gradients(model, model(bag, objective()).loss(objective()))
    with torch.no_grad():
        output = model.eval()(bag)
        assert output.logits.shape == (2,) and output.embedding.ndim == 1
        if output.attention:
            scores = output.attention()
            assert scores.shape == (n,) and scores.isfinite().all()


@every
def test_tile_order_does_not_matter_where_promised(name):
    model, tiles = make(name).eval(), random_tiles(60)
    order = np.random.default_rng(1).permutation(60)
    first, second = model(model.bag(tiles)), model(model.bag(tiles.take(order)))
    assert torch.allclose(first.logits, second.logits, atol=1e-5) == model.order_invariant
    if model.order_invariant and first.attention:
        torch.testing.assert_close(first.attention()[order], second.attention())


@every
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("n", [1, 200])
def test_mixed_precision_is_finite_and_close(name, dtype, n):
    model, tiles = make(name).eval(), random_tiles(n)
    exact = step(model, tiles)[1].item()
    with torch.autocast("cpu", dtype):
        close = step(model, tiles)[1].item()
        _, loss = step(model.train(), tiles)
    assert close == pytest.approx(exact, abs=0.05)
    assert_finite_gradients(model, loss)


def planted(count, seed):
    """Positive bags hold tiles that stand out in opposite directions. Every bag's mean is zero."""
    for index in range(count):
        tiles = random_tiles(24, 16, seed + index)
        if index % 2:
            tiles.features[:3, :4] += 5
            tiles.features[3:6, :4] -= 5
        tiles.features[:] -= tiles.features.mean(0) - np.random.default_rng(seed - index).normal(0, 0.1, 16)
        yield tiles, index % 2


@every
def test_learns_a_planted_signal_that_mean_pooling_misses(name):
    model = make(name, 16)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3 if model.reads_tiles else 3e-2, fused=True)
    for tiles, label in planted(300, 10_000):
        optimizer.zero_grad()
        model(model.bag(tiles), objective(label)).loss(objective(label)).backward()
        optimizer.step()
    model.eval()
    scores = [(label, model(model.bag(tiles)).logits.diff().item()) for tiles, label in planted(100, 20_000)]
    auroc = roc_auc_score(*zip(*scores))
    assert auroc < 0.65 if name == "mean" else auroc > 0.9


def test_transmil_attention_is_the_class_tokens_row(float64):
    layer, x = NystromAttention(32).eval(), torch.randn(37, 32)
    _, expected = textbook.nystrom(layer, x, return_attn=True)
    torch.testing.assert_close(layer.first_row(x), expected[0, :, -37, -37:].mean(0))


def test_a_zero_instance_weight_gives_the_studys_variant():
    for name in ("clam_sb", "dsmil"):
        output, loss = step(make(name, instance_weight=0), random_tiles(20))
        assert loss == objective().loss(output.logits)


@pytest.mark.parametrize("p", [0.1, 0.25])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    torch.manual_seed(0)
    y = Dropout(p)(torch.ones(1000, 1001))
    assert (y == 0).float().mean().item() == pytest.approx(p, abs=0.002)
    assert (y == 0).float().mean(0).std() < 0.02
    assert y.mean().item() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize(("graph", "space"), [(SpatialGraph(), "coords"), (FeatureGraph(), "features")])
@pytest.mark.parametrize("n", [2, 9, 5000])
def test_edges_are_the_nearest_neighbours(graph, space, n):
    tiles = random_tiles(n)
    points = getattr(tiles, space)
    sources, targets = edge_index(torch.tensor(graph(tiles)), n).numpy()
    assert (sources != targets).all()
    lengths = np.sort(np.linalg.norm(points[sources] - points[targets], axis=1).reshape(n, -1))
    expected, _ = NearestNeighbors(n_neighbors=min(8, n - 1), algorithm="brute").fit(points).kneighbors()
    np.testing.assert_allclose(lengths, expected, rtol=1e-4)


@pytest.mark.parametrize("graph", [SpatialGraph(), FeatureGraph()])
def test_no_edge_joins_two_slides_of_a_patient(graph):
    bag = join([random_tiles(n, seed=n) for n in (20, 1, 5)])
    sources, targets = edge_index(torch.tensor(graph(bag)), 26).numpy()
    assert len(sources) == 20 * 8 + 5 * 4
    assert (bag.slide[sources] == bag.slide[targets]).all()


def test_gating_in_blocks_changes_nothing(float64):
    gate, x = GatedAttention(8, 4, branches=2), torch.randn(5000, 8, requires_grad=True)
    found, expected = gate(x), textbook.gated(gate, x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(own.square().sum(), [x, gate.gates.weight]) for own in (found, expected))
    )
