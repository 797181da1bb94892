"""Sparse scores against the dense table, which is their specification."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgrctl.graph.profiles import Classes
from kgrctl.inference.scores import Scores, SparseScores, weighted_sum

QUERIES, ENTITIES = 3, 12
EVERY = torch.arange(QUERIES)[:, None], torch.arange(ENTITIES)


def some_classes():
    return Classes.of(torch.randint(5, (ENTITIES,)).unique(return_inverse=True)[1])


def both(classes, width):
    """The same scores in each form. They are full of ties, and a query may list all or none."""
    background, score = (torch.randint(4, (QUERIES, n)).float() ** 3 for n in (len(classes), width))
    entity = torch.rand(QUERIES, ENTITIES).argsort()[:, :width]
    entity = entity.where(torch.rand(QUERIES, width) < torch.tensor([[0], [0.6], [1]]), ENTITIES)
    table = background[:, classes.of_entity]
    for query, place in (entity < ENTITIES).nonzero().tolist():
        table[query, entity[query, place]] = score[query, place]
    return SparseScores(classes, background, entity, score), Scores(table)


@given(st.integers(0, 999), st.integers(1, ENTITIES), st.sampled_from([1, 2, 5, 99]))
def test_every_result_equals_the_dense_one(seed, width, k):
    torch.manual_seed(seed)
    sparse, dense = both(some_classes(), width)
    torch.testing.assert_close(sparse.mean().float(), dense.mean())
    query, level = torch.randint(QUERIES, (9,)), torch.randint(4, (9,)).float() ** 3
    for excluded in (0, 7, 20):  # some pairs twice
        pairs = torch.randint(QUERIES, (excluded,)), torch.randint(ENTITIES, (excluded,))
        for scores in (sparse, dense):
            scores.exclude(*pairs)
        assert torch.equal(sparse.dense(), dense.dense())
        assert torch.equal(sparse.at(*EVERY), dense.dense())
        assert all(map(torch.equal, sparse.count(query, level), dense.count(query, level)))
        assert all(map(torch.equal, sparse.top(k), dense.top(k)))
        left = dense.dense().isfinite().any(1)
        expected = dense.dense().double().logsumexp(1)[left]
        for scores in (sparse, dense):
            torch.testing.assert_close(scores.log_sum_exp()[left], expected, atol=1e-5, rtol=0)


@given(st.integers(0, 999), st.integers(1, ENTITIES))
def test_floors_and_weighted_sums_equal_the_dense_ones(seed, width):
    torch.manual_seed(seed)
    classes, weights = some_classes(), torch.rand(3, QUERIES)
    kinds = classes, Classes.single(ENTITIES, torch.device("cpu")), classes
    sparse, dense = (
        [x.with_floor(3) for x in form]
        for form in zip(*(both(c, width) for c in kinds), strict=True)
    )
    found, expected = weighted_sum(sparse, weights), weighted_sum(dense, weights).dense()
    assert isinstance(found, SparseScores)
    assert torch.equal(found.dense(), expected)
    assert torch.equal(weighted_sum([*sparse[:2], dense[2]], weights).dense(), expected)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_a_background_that_is_not_finite_shows_even_in_a_sum(bad):
    classes, entity = Classes.single(ENTITIES, torch.device("cpu")), torch.tensor([[3]])
    scores = SparseScores(classes, torch.tensor([[bad]]), entity, torch.ones(1, 1))
    assert not scores.is_finite()
    assert not weighted_sum([scores], torch.ones(1, 1)).is_finite()
