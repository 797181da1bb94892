"""The shipped model, on graphs that are made in memory."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support import dataset_of, random_dataset

from kgrctl.ranking import rank
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, read_tensors
from kgrctl_stages.mokgr.pretrained import SHIPPED
from kgrctl_stages.mokgr.pretrained.episodes import episode
from kgrctl_stages.mokgr.pretrained.model import Pretrained
from kgrctl_stages.mokgr.pretrained.scorer import PretrainedScorer
from kgrctl_stages.mokgr.pretrained.statistics import Statistics


def bound(dataset, backend=None):
    kernels = Runtime.choose(0, backend).kernels
    return PretrainedScorer(Pretrained.of(read_tensors(SHIPPED / WEIGHTS), kernels), dataset)


def test_a_random_graph_scores_chance():
    dataset = random_dataset(entities=300, sizes=(2400, 400, 5))
    ranks = rank(bound(dataset), dataset.directed(dataset.valid), dataset.known_answers)
    assert ranks.metrics()["mrr"] == pytest.approx(
        sum(1 / k for k in range(1, 301)) / 300, abs=0.008
    )


@pytest.mark.parametrize("columns", [2, 3])
def test_scores_do_not_depend_on_batch_mates(columns):
    dataset = random_dataset(entities=200, sizes=(900, 5, 5))
    scorer, rows = bound(dataset), dataset.directed(dataset.train)[::45, :columns]
    alone = torch.cat([scorer.scores(row[None]).dense() for row in rows])
    assert torch.equal(scorer.scores(rows).dense(), alone)


@pytest.mark.parametrize("seed", range(3))
def test_a_stored_fact_scores_as_if_the_graph_lacked_it(seed):
    """So it vouches for itself through no edge, profile, statistic or rule."""
    dataset = random_dataset(entities=30, sizes=(150, 5, 5), seed=seed)
    for triple in dataset.directed(dataset.train)[seed::97]:
        with_it, without = (
            bound(x).without(triple[None]) for x in (dataset, dataset.without(triple))
        )
        torch.testing.assert_close(with_it, without, atol=1e-4, rtol=0)


def test_the_specification_gives_the_same_scores():
    dataset = random_dataset()
    fast, plain = (bound(dataset, x)(*dataset.valid.T[:2]) for x in ("numba", "torch"))
    torch.testing.assert_close(fast, plain, atol=2e-3, rtol=0)


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_triton_gives_the_same_scores():
    """Without a GPU it runs in its interpreter. Its products are in bfloat16."""
    runtime, dataset = (
        Runtime.choose(backend="triton"),
        random_dataset(entities=12, sizes=(30, 2, 2)),
    )
    model = Pretrained.of(read_tensors(SHIPPED / WEIGHTS), runtime.kernels).to(runtime.device)
    there = random_dataset(entities=12, sizes=(30, 2, 2), device=runtime.device)
    found = PretrainedScorer(model, there)(*there.valid.T[:2]).cpu()
    torch.testing.assert_close(found, bound(dataset)(*dataset.valid.T[:2]), atol=0.3, rtol=0)


def test_relations_with_no_triple_and_entities_with_no_edge_get_scores():
    dataset = replace(dataset_of([[0, 0, 1], [1, 0, 1]]), entities=4, relations=3)
    queries = torch.cartesian_prod(torch.arange(4), torch.arange(6))
    assert bound(dataset).scores(queries).is_finite()


@pytest.mark.parametrize("seed", range(3))
def test_companions_are_shares_of_a_relations_holders(seed):
    dataset = random_dataset(entities=40, relations=4, sizes=(70, 1, 1), seed=seed)
    holds = torch.zeros(40, 9).index_put_(
        tuple(dataset.directed(dataset.train).T[:2]), torch.ones(())
    )
    expected = (holds.T @ holds).fill_diagonal_(0) / (holds.sum(0)[:, None] + 1)
    found = Statistics.count(dataset.graph)
    shares = torch.zeros(8, 9).scatter_(1, found.companion.long(), found.share)
    torch.testing.assert_close(shares, expected[:8])


@pytest.mark.parametrize("generated", [0, 1])
def test_an_episode_asks_only_for_what_its_graph_lacks(generated):
    source = random_dataset(entities=400, sizes=(4000, 1, 1)).train.numpy()
    for seed in range(8):
        found = episode(np.random.default_rng(seed), [source], generated)
        assert not found.train_answers.contains(*found.valid.T).any()
        assert found.degree[found.valid[:, ::2]].all()
        assert torch.equal(
            found.train, episode(np.random.default_rng(seed), [source], generated).train
        )
