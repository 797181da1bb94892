"""Every back end against the specification, in outputs and gradients."""

import pytest
import torch
from agreement import BACKENDS, assert_agree, leaves, load_backend, uneven_nodes

from kgrctl.graph.adjacency import Graph, directed
from kgrctl.kernels import Kernels, Messages, Nodes, View

SPEC = Kernels()
RELATIONS, QUERIES, NARROW = 3, 4, 5


@pytest.fixture(params=BACKENDS)
def backend(request):
    return load_backend(request.param)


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
    assert_agree(SPEC, backend, lambda k: k.propagate(view, sources, targets, sent, how), sent)


def test_equal_maxima_share_their_gradient(backend):
    device, kinds = backend[1], 2 * RELATIONS + 1
    view, sources, targets = scene("hub", None, device)
    state, key, *rest = leaves(
        device, (16,), (NARROW,), (QUERIES, kinds, NARROW), (NARROW,), (kinds, 16), (kinds, 16)
    )

    def run(k):
        sent = Messages(state.repeat(len(sources), 1), key.repeat(len(sources), 1), *rest)
        return k.propagate(view, sources, targets, sent, "max")

    assert_agree(SPEC, backend, run, [state, key, *rest])


@pytest.mark.parametrize(("pairs", "width"), [(0, 16), (70, 16), (70, 35)])
def test_pair_dots(backend, pairs, width):
    sides = leaves(backend[1], (5, width), (9, width))
    rows, columns = (torch.randint(*span, (pairs,)).to(backend[1]) for span in [(0, 5), (-1, 9)])
    assert_agree(SPEC, backend, lambda k: [k.pair_dots(*sides, rows, columns)], sides)


@pytest.mark.parametrize("k", [1, 3, 1050])
def test_top(backend, k):
    tested, device = backend
    nodes = uneven_nodes(device)
    noise = torch.randn(len(nodes))
    values = torch.stack([noise, noise.round(), noise * 0]).to(device)  # ties, and signed zeros
    chosen = tested.top(nodes, values, k)
    assert torch.equal(chosen, SPEC.top(nodes, values, k))
    assert chosen.sum(1).tolist() == [int(nodes.counts.clamp(max=k).sum())] * 3


def test_locate(backend):
    tested, device = backend
    ascending, wanted = (
        torch.randperm(200)[:60].sort().values.to(device),
        torch.arange(300, device=device),
    )
    ptr = torch.searchsorted(ascending, torch.arange(0, 310, 10, device=device))
    place, found = tested.locate(ascending, ptr, wanted // 10, wanted)
    assert torch.equal(ascending[place][found], wanted[found])
    assert torch.equal(wanted[found], ascending)
