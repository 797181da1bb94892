"""Following a layer's heaviest edges: by hand, and every back end against the specification."""

import networkx as nx
import pytest
import torch
from agreement import BACKENDS, assert_agree, leaves, load_backend
from hypothesis import given
from hypothesis import strategies as st
from support import dataset_of, random_dataset

from kgrctl.kernels import Kernels, Messages, Nodes, View
from kgrctl.kernels.reaching import personalised_pagerank
from kgrctl.kernels.spec import NO_LIMITS, WHOLE_MASS, Limits, Walk

SPEC, WIDTH = Kernels(), 16
ONE = torch.tensor([True])
# Entity 0 has a run of eight edges, to 1 ... 8. Entity 9 has a run of two, to 8 and 10.
HUB = dataset_of([[0, 0, i] for i in range(1, 9)] + [[9, 1, 8], [9, 1, 10]]).graph


@pytest.fixture(params=BACKENDS)
def backend(request):
    return load_backend(request.param)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (Limits(99, 99, 99), [1, 2, 3, 4, 5, 6, 7, 8, 10]),
        (Limits(2, 99, 99), [8, 10]),  # the short run's edges carry more mass each
        (Limits(6, 99, 99), [1, 3, 5, 7, 8, 10]),  # what is left thins the long run evenly
        (Limits(99, 2, 99), [1, 5, 8, 10]),
        (Limits(99, 99, 3), [1, 8, 10]),  # by mass, then by id
    ],
)
@pytest.mark.parametrize("name", ["torch", "numba"])
def test_the_limits_by_hand(name, limits, expected):
    kept, mass = Nodes(torch.tensor([0, 9]), torch.tensor([0, 2])), torch.tensor([8000, 8000])
    found = load_backend(name)[0].reach(View.whole(HUB, 1), kept, ONE, Walk(mass, limits))
    assert found.new.entity.tolist() == expected
    assert found.mass[-1] == 0.85 * 8000 / 2


def scene(seed, hide, device):
    """Four queries on a tangle with a hub and loops. One has stopped, and one has no nodes."""
    torch.manual_seed(seed)
    train = random_dataset(300, 3, (500, 0, 0), seed).train
    train[:150, 0], train[150:160, 2] = 3, train[150:160, 0]
    train[160:200, ::2] = train[:40, ::2].flip(1)
    dataset = dataset_of(train.unique(dim=0).to(device), entities=300, relations=3)
    own = dataset.directed(train)[[0, 150, 505, 7]].to(device)
    view = View.without(dataset.graph, own, whole_pair=hide == "pair")
    marks = (torch.rand(4, 300) < 0.1).to(device).scatter_(1, own[:, ::2], True)
    marks[3] = False
    active = torch.tensor([True, True, seed % 2 == 0, False], device=device)
    return view if hide else View.whole(dataset.graph, 4), Nodes.marked(marks), active


def messages(kept, device):
    per_row = (len(kept), WIDTH), (len(kept), 5)
    return Messages(*leaves(device, *per_row, (4, 7, 5), (5,), (7, WIDTH), (7, WIDTH)))


def everything(found):
    graph = found.links.graph
    mass = found.mass.tolist()
    return [
        t.tolist()
        for t in (found.new.entity, found.new.ptr, graph.ptr, graph.relation, graph.target)
    ], mass


@given(
    st.integers(0, 99),
    st.sampled_from([None, "edge", "pair"]),
    st.tuples(*[st.sampled_from([1, 7, 60, 999])] * 3),
)
def test_numba_follows_the_same_edges_as_the_specification(seed, hide, limits):
    view, kept, active = scene(seed, hide, "cpu")
    walk = Walk(torch.randint(WHOLE_MASS >> (seed % 36), (len(kept),)), Limits(*limits))
    found = load_backend("numba")[0].reach(view, kept, active, walk)
    assert everything(found) == everything(SPEC.reach(view, kept, active, walk))
    edges = found.links.graph.ptr[kept.ptr].diff() - kept.counts * active
    assert edges.max() <= limits[0]
    assert found.new.counts.max() <= limits[2]


@pytest.mark.parametrize(("hide", "how"), [(None, "sum"), ("edge", "max"), ("pair", "mean")])
def test_without_limits_links_carry_the_graphs_own_messages(backend, hide, how):
    device = backend[1]
    view, kept, active = scene(1, hide, device)
    sent = messages(kept, device)

    def run(kernels):
        if kernels is SPEC:
            targets, _ = kept.extend(SPEC.expand(view, kept, active), active)
            return SPEC.propagate(view, kept, targets, sent, how)
        new, links, _ = kernels.reach(view, kept, active, Walk(kept.row, NO_LIMITS))
        ends = links.numbered(kept, kept.row), links.numbered(*kept.extend(new, active))
        return kernels.propagate(links, *ends, sent, how)

    assert_agree(SPEC, backend, run, sent)


@pytest.mark.parametrize("name", ["torch", "numba"])
def test_pagerank_matches_networkx(name):
    extra = [[0, 0, i] for i in range(20)] + [[0, 1, 1]]  # a hub, a loop and parallel edges
    train = torch.cat([random_dataset(60, 2, (70, 0, 0)).train, torch.tensor(extra)]).unique(dim=0)
    dataset, subject = dataset_of(train), train[::9, 0]
    graph = nx.MultiDiGraph(dataset.directed(train)[:, ::2].tolist())
    view = View.whole(dataset.graph, len(subject))
    nodes, scores = personalised_pagerank(load_backend(name)[0], view, subject, 60, 999, rounds=80)
    exact = [nx.pagerank(graph, 0.85, {s: 1}, 1000, 1e-11) for s in subject.tolist()]
    expected = [
        exact[q][e] for q, e in zip(nodes.query.tolist(), nodes.entity.tolist(), strict=True)
    ]
    assert scores.tolist() == pytest.approx(expected, abs=1e-5)
    assert float(scores.sum()) == pytest.approx(len(subject), abs=1e-3)
