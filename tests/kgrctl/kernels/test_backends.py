"""Every back end against the specification, in outputs and gradients."""

import pytest
import torch

from kgrctl import kernels
from kgrctl.graph.adjacency import Graph, directed
from kgrctl.kernels import Kernels, Messages, Nodes, Update, View

SPEC = Kernels()
RELATIONS, QUERIES, NARROW = 3, 4, 5
WIDTHS = [16, 35]  # a whole block, and just past one


@pytest.fixture(params=["numba", "triton", "scatter", "triton-gpu"])
def backend(request):
    """The kernels under test, and their device."""
    name, _, on_gpu = request.param.partition("-")
    pytest.importorskip({"scatter": "torch_scatter"}.get(name, name))
    if name == "triton" and bool(on_gpu) != torch.cuda.is_available():
        pytest.skip("needs a GPU" if on_gpu else "the real GPU is tested instead")
    device = torch.device("cuda" if on_gpu else "cpu")
    torch.manual_seed(0)
    return kernels.load(name, device), device


def random_triples(count, entities):
    bounds = (entities, RELATIONS, entities)
    return torch.stack([torch.randint(bound, (count,)) for bound in bounds], 1)


def awkward(kind):
    """Triples and an entity count."""
    if kind == "empty":
        return torch.zeros(0, 3, dtype=torch.int64), 5
    if kind == "hub":
        triples = random_triples(260, 70)
        triples[:200, 0] = 3
        return triples, 70
    if kind == "dense":
        return random_triples(150, 12), 12
    triples = random_triples(40, 12)  # dense in duplicates, parallel edges and loops
    return torch.cat([triples, triples[:9], torch.tensor([[2, 0, 2], [2, 1, 2]])]).flip(0), 20


def scene(kind, hide, device):
    """A view and two sets of nodes; one query has no source and another no target."""
    triples, entities = awkward(kind)
    graph = Graph.build(triples.to(device), entities, RELATIONS)
    sources, targets = torch.rand(2, QUERIES, entities) < 0.6
    view = View.whole(graph, QUERIES)
    if hide and len(triples):
        own = directed(triples, RELATIONS)[[0, len(triples) + 5, 7, 8]]
        view = View.without(graph, own.to(device), whole_pair=hide == "pair")
        for mask in (sources, targets):
            mask.scatter_(1, own[:, [0, 2]], True)
    sources[2] = targets[3] = False
    return view, Nodes.marked(sources.to(device)), Nodes.marked(targets.to(device))


def leaves(device, *shapes):
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


def assert_agree(backend, run, inputs):
    """`run(kernels)` gives a tuple of tensors. Tensor cores round factors to bfloat16."""
    tested, device = backend
    results = []
    for implementation in (SPEC, tested):
        outputs = run(implementation)
        torch.manual_seed(1)
        loss = sum((out * torch.randn(out.shape).to(device)).sum() for out in outputs)
        results.append([*outputs, *torch.autograd.grad(loss, inputs)])
    for expected, found in zip(*results, strict=True):
        assert found.shape == expected.shape
        tolerance = 8e-2 if device.type == "cuda" else 1e-5
        assert (found - expected).norm() <= tolerance * (expected.norm() + 1e-2)


@pytest.mark.parametrize("hide", [None, "edge", "pair"])
@pytest.mark.parametrize("kind", ["empty", "hub", "tangle"])
def test_expand(backend, kind, hide):
    tested, device = backend
    view, sources, _ = scene(kind, hide, device)
    active = torch.tensor([True, True, True, False], device=device)
    subjects = Nodes.one_each(view.hidden[:, 0].clamp(min=0))
    for kept in (sources, subjects):
        expected, found = SPEC.expand(view, kept, active), tested.expand(view, kept, active)
        assert torch.equal(found.entity, expected.entity)
        assert torch.equal(found.ptr, expected.ptr)


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("kind", "hide", "width"),
    [
        ("empty", None, 16),
        ("hub", "edge", 35),
        ("tangle", "edge", 16),
        ("tangle", "pair", 16),
        ("dense", "pair", 16),
    ],
)
def test_propagate(backend, kind, hide, width, how):
    device, kinds = backend[1], 2 * RELATIONS + 1
    view, sources, targets = scene(kind, hide, device)
    per_row = [(len(sources), width), (len(sources), NARROW)]
    per_relation = [(QUERIES, kinds, width) if hide == "pair" else (kinds, width)] * 2
    sent = Messages(*leaves(device, *per_row, (QUERIES, kinds, NARROW), (NARROW,), *per_relation))
    assert_agree(backend, lambda k: k.propagate(view, sources, targets, sent, how), sent)


def test_equal_maxima_share_their_gradient(backend):
    device, kinds = backend[1], 2 * RELATIONS + 1
    view, sources, targets = scene("hub", None, device)
    state, key, *rest = leaves(
        device, (16,), (NARROW,), (QUERIES, kinds, NARROW), (NARROW,), (kinds, 16), (kinds, 16)
    )

    def run(k):
        sent = Messages(state.repeat(len(sources), 1), key.repeat(len(sources), 1), *rest)
        return k.propagate(view, sources, targets, sent, "max")

    assert_agree(backend, run, [state, key, *rest])


def update_of(device, rows, width, matrices, vectors):
    """Old and new rows mixed, then a long run of new ones; some previous rows are dropped."""
    origin = torch.cat([torch.randperm(60)[:50], torch.arange(60, 200)])[:rows]
    dropout = (torch.rand(7, width) > 0.2) / 0.8
    shapes = (rows, width), (40, width), (matrices, width, width), (vectors, width)
    tensors = leaves(device, *shapes)
    tensors[2].data /= width**0.5
    return Update(*tensors, origin.to(device), dropout.to(device), torch.tensor([rows]).to(device))


@pytest.mark.parametrize("activation", ["identity", "relu", "tanh"])
@pytest.mark.parametrize(("rows", "width"), [(0, 16), (1, 16), (150, 16), (150, 35)])
def test_gru(backend, rows, width, activation):
    update = update_of(backend[1], rows, width, 7, 4)
    assert_agree(backend, lambda k: [k.gru(update, activation)], update[:4])


def test_the_specified_gru_is_torchs():
    cell, x, before = torch.nn.GRUCell(6, 6), torch.randn(5, 6), torch.randn(5, 6)
    matrices = torch.cat([torch.eye(6), cell.weight_ih, cell.weight_hh]).view(7, 6, 6).mT
    given, carried = cell.bias_ih.view(3, 6), cell.bias_hh.view(3, 6)
    vectors = torch.cat([given[:2] + carried[:2], given[2:], carried[2:]])
    update = Update(
        x, before, matrices, vectors, torch.arange(5), torch.ones(1, 6), torch.tensor([5])
    )
    torch.testing.assert_close(SPEC.gru(update, "identity"), cell(x, before))


@pytest.mark.parametrize(("rows", "width"), [(0, 16), (1, 16), (150, 16), (150, 35)])
def test_residual(backend, rows, width):
    device = backend[1]
    update, (features,) = update_of(device, rows, width, 6, 7), leaves(device, (9, width))
    update.aggregate.data[2:3] = 0
    row = torch.randint(9, (rows,)).to(device)
    assert_agree(backend, lambda k: [k.residual(update, features, row)], [features, *update[:4]])


def uneven_nodes(device, counts=(1100, 0, 3, 70)):
    return Nodes.marked((torch.arange(max(counts)) < torch.tensor(counts)[:, None]).to(device))


@pytest.mark.parametrize("width", WIDTHS)
def test_summarise(backend, width):
    nodes = uneven_nodes(backend[1])
    *inputs, toward = leaves(backend[1], (len(nodes), width), (NARROW, width), (width,), (4, width))
    assert_agree(backend, lambda k: k.summarise(nodes, *inputs, toward), inputs)


@pytest.mark.parametrize(("pairs", "width"), [(0, 16), (70, 16), (70, 35)])
def test_pair_dots(backend, pairs, width):
    sides = leaves(backend[1], (5, width), (9, width))
    rows, columns = (torch.randint(*span, (pairs,)).to(backend[1]) for span in [(0, 5), (-1, 9)])
    assert_agree(backend, lambda k: [k.pair_dots(*sides, rows, columns)], sides)


@pytest.mark.parametrize("k", [1, 3, 1050])
def test_top(backend, k):
    tested, device = backend
    nodes = uneven_nodes(device)
    noise = torch.randn(len(nodes))
    values = torch.stack([noise, noise.round(), noise * 0]).to(device)  # ties, and signed zeros
    chosen = tested.top(nodes, values, k)
    assert torch.equal(chosen, SPEC.top(nodes, values, k))
    assert chosen.sum(1).tolist() == [int(nodes.counts.clamp(max=k).sum())] * 3
