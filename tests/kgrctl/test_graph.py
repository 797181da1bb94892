import torch
from hypothesis import given
from hypothesis import strategies as st

from kgrctl.graph.adjacency import Answers, Graph, invert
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
    answers = Answers(torch.tensor(rows), 7, 3)
    queries = torch.cartesian_prod(torch.arange(7), torch.arange(6))
    query, entity = answers.lookup(*queries.T)
    found = torch.cat([queries[query], entity[:, None]], 1)
    assert set(map(tuple, found.tolist())) == both_ways(rows)
    every = torch.cartesian_prod(torch.arange(7), torch.arange(6), torch.arange(7))
    assert torch.equal(every[answers.contains(*every.T)], found)


@given(triples, st.booleans())
def test_a_view_hides_the_edge_and_its_inverse_and_nothing_else(rows, whole_pair):
    graph = Graph.build(torch.tensor(rows), 7, 3)
    view = View.without(graph, torch.tensor(rows[:1]), whole_pair=whole_pair)
    found = torch.stack(view.edges(Nodes.marked(torch.ones(1, 7) > 0)), 1)
    ends = {rows[0][0], rows[0][2]}
    hidden = [row for row in rows if {row[0], row[2]} == ends] if whole_pair else rows[:1]
    expected = both_ways(rows) - both_ways(hidden) | {(e, 6, e) for e in range(7)}
    assert set(map(tuple, found.tolist())) == expected
