from statistics import mean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import dataset_of, random_dataset

from kgrctl.errors import NotFinite
from kgrctl.ranking import Ranks, rank


class Fixed:
    """Gives every query the same scores."""

    batch_size = 4

    def __init__(self, scores):
        self.scores = torch.tensor(scores, dtype=torch.float32)

    def __call__(self, subject, relation):
        return self.scores.repeat(len(subject), 1)


def tail_ranks(scores, dataset):
    return rank(Fixed(scores), dataset.test, dataset.known_answers)


def test_the_worked_example():
    ranks = Ranks(torch.tensor([2]), torch.tensor([2]), 1)
    assert ranks.metrics() == pytest.approx(
        {"mrr": (1 / 3 + 1 / 4) / 2, "hits1": 0, "hits3": 0.5, "hits10": 1, "mr": 3.5}
    )


def test_equal_scores_are_chance():
    dataset = dataset_of([[1, 0, 2]], test=[[0, 0, 5]], entities=100)
    metrics = tail_ranks([7.0] * 100, dataset).metrics()
    assert metrics["mrr"] == pytest.approx(mean(1 / k for k in range(1, 101)))
    assert (metrics["hits1"], metrics["hits10"], metrics["mr"]) == pytest.approx((0.01, 0.1, 50.5))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_score_that_is_not_finite_is_an_error(bad, place):
    scores = [1.0, 2.0, 3.0, 4.0]
    scores[place] = bad
    with pytest.raises(NotFinite):
        tail_ranks(scores, dataset_of([[2, 0, 1]], test=[[2, 0, 3]]))


def test_entity_zero_is_ranked_like_any_other():
    dataset = dataset_of([[1, 0, 2]], test=[[3, 0, 0]])
    assert tail_ranks([5, 9, 1, 1], dataset).rank.tolist() == [2]


def test_answers_from_every_split_are_filtered():
    dataset = dataset_of([[0, 0, 1]], [[0, 0, 2]], [[0, 0, 3], [0, 0, 4]], entities=6)
    assert tail_ranks([0, 9, 8, 7, 1, 5], dataset).rank.tolist() == [1, 2]


@given(st.integers(0, 99), st.integers(1, 9))
def test_ranks_match_brute_force_at_any_batch_size_and_order(seed, batch_size):
    dataset = random_dataset(8, 2, (30, 10, 10), seed)
    torch.manual_seed(seed)
    table = torch.randint(4, (8, 4, 8)).float()
    triples = dataset.directed(dataset.test)[torch.randperm(20)]
    ranks = rank(lambda s, r: table[s, r], triples, dataset.known_answers, batch_size)
    known = dataset.directed(torch.cat([dataset.train, dataset.valid, dataset.test])).tolist()
    for (s, r, o), found in zip(triples.tolist(), ranks.reciprocal.tolist(), strict=True):
        rivals = [table[s, r, e] for e in range(8) if [s, r, e] not in known]
        first = 1 + sum(score > table[s, r, o] for score in rivals)
        last = 1 + sum(score >= table[s, r, o] for score in rivals)
        assert found == pytest.approx(mean(1 / k for k in range(first, last + 1)))
