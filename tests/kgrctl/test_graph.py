import torch
from hypothesis import given
from hypothesis import strategies as st

from kgrctl.graph.adjacency import Graph, invert
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.kernels import Nodes, View

triples = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2), st.integers(0, 6)), min_size=1)


def both_ways(rows):
    return set(rows) | {(t, r + 3, h) for h, r, t in rows}


def test_inversion_is_an_involution():
    assert invert(torch.arange(6), 3).tolist() == [3, 4, 5, 0, 1, 2]


@given(triples)
def test_the_graph_lists_each_edge_once_in_order(rows):
    found = torch.stack(Graph.build(torch.tensor(rows), 8, 3).edges(torch.arange(8)), 1)
    expected = both_ways(rows) | {(e, 6, e) for e in range(8)}
    assert list(map(tuple, found.tolist())) == sorted(expected)


@given(triples)
def test_answers_are_exactly_the_known_ones(rows):
    answers = Graph.build(torch.tensor(rows[::2]), 7, 3).answers.plus(torch.tensor(rows))
    queries = torch.cartesian_prod(torch.arange(7), torch.arange(6))
    query, entity = answers.lookup(*queries.T)
    found = torch.cat([queries[query], entity[:, None]], 1)
    assert set(map(tuple, found.tolist())) == both_ways(rows)
    every = torch.cartesian_prod(torch.arange(7), torch.arange(6), torch.arange(7))
    assert every[answers.contains(*every.T)].tolist() == sorted(found.tolist())


@given(triples, st.booleans())
def test_a_view_hides_the_edge_and_its_inverse_and_nothing_else(rows, whole_pair):
    graph = Graph.build(torch.tensor(rows), 7, 3)
    view = View.without(graph, torch.tensor(rows[:1]), whole_pair=whole_pair)
    found = torch.stack(view.edges(Nodes.marked(torch.ones(1, 7) > 0)), 1)
    ends = {rows[0][0], rows[0][2]}
    hidden = [row for row in rows if {row[0], row[2]} == ends] if whole_pair else rows[:1]
    expected = both_ways(rows) - both_ways(hidden) | {(e, 6, e) for e in range(7)}
    assert set(map(tuple, found.tolist())) == expected
    for end, counts in zip(rows[0][::2], view.counts_at_ends()[0].tolist(), strict=True):
        own = [r for e, r, _ in expected if e == end and r != 6]
        assert counts == [*map(own.count, range(6)), len(own)]


@given(triples)
def test_entities_share_a_class_exactly_if_their_counts_are_equal(rows):
    index = ProfileIndex.build(Graph.build(torch.tensor(rows), 9, 3))
    edges = [(e, r) for e, r, _ in both_ways(rows)]
    expected = torch.tensor([[edges.count((e, r)) for r in range(6)] for e in range(9)])
    assert torch.equal(index.count(index.of_entity[:, None], torch.arange(6)), expected)
    assert len(index) == len(expected.unique(dim=0))
