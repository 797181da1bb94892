"""A query learns nothing from its own edge, and nothing from held-out triples."""

import pytest
import torch
from support import QUICK, as_folder, dataset_of, random_dataset

from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.scoring import Card, with_background
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.context import GraphContext
from kgrctl_stages.mokgr.model import MoKGR
from kgrctl_stages.mokgr.task import MokgrTask


def scores_in_training(model, dataset, triples, whole_pair=False):
    view = View.without(dataset.graph, triples, whole_pair=whole_pair)
    context = model.train().with_encodings(GraphContext.of(dataset, model.card.features))
    found = model(context, view, triples[:, 0], triples[:, 1])
    return with_background(context.classes, found.background, found.entity, found.scores).dense()


def model_for(dataset, backend, **options):
    torch.manual_seed(0)
    config = MokgrConfig(width=16, max_length=3, noise=0.0, **options)
    return MoKGR(config, Card.of(dataset, config.features), Runtime.choose(0, backend).kernels)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_an_answer_reachable_only_through_its_own_edge_stays_unreached(backend):
    dataset = dataset_of([[0, 0, 1], [0, 0, 1], [0, 1, 2], [1, 1, 3]])
    model = model_for(dataset, backend, profiles=False)
    scores = scores_in_training(model, dataset, torch.tensor([[0, 0, 1], [1, 2, 0], [0, 1, 2]]))
    assert (scores != 0).int().tolist() == [[1, 0, 1, 0], [0, 1, 0, 1], [1, 1, 0, 1]]


@pytest.mark.parametrize("whole_pair", [False, True])
@pytest.mark.parametrize("options", [{}, {"edge_budget": 16, "light_profiles": True}])
def test_a_training_query_sees_exactly_the_graph_without_its_edge(whole_pair, options):
    dataset = random_dataset(entities=12, sizes=(90, 1, 1))
    model = model_for(dataset, "numba", budget_start=3, budget_peak=3, budget_end=3, **options)
    model.profiles.own.data.normal_()
    loops = dataset.train[dataset.train[:, 0] == dataset.train[:, 2]]
    triples = torch.cat([dataset.train[:12], loops[:2]])
    trained = scores_in_training(model, dataset, triples, whole_pair)
    for triple, scores in zip(triples, trained, strict=True):
        gone = (dataset.train == triple).all(1)
        if whole_pair:
            gone = (dataset.train[:, ::2].sort().values == triple[::2].sort().values).all(1)
        rest = dataset_of(dataset.train[~gone], entities=12, relations=3)
        expected = model.bind(rest)(triple[:1], triple[1:2])[0]
        torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)


def test_validation_decides_what_training_hides_and_skips():
    train = [[0, 0, 1], [1, 0, 2], [2, 0, 0], [2, 1, 3]]

    def task(valid):
        return MokgrTask(
            MokgrConfig(), dataset_of(train, valid, entities=5), Runtime.choose(0, "torch")
        )

    assert [task(valid).model.card.hides_pairs for valid in ([[0, 1, 3]], [[1, 1, 0]])] == [
        True,
        False,
    ]
    assert [task(valid).examples for valid in ([[0, 1, 3]], [[0, 1, 4]])] == [7, 8]


@pytest.mark.parametrize("preset", ["tuned", "paper", "tuned --edge-budget 24 --light-profiles"])
def test_held_out_random_triples_score_chance(cli, tmp_path, preset):
    folder = as_folder(tmp_path / "noise", random_dataset(100, 3, (600, 100, 500)))
    cli(f"train-mokgr {QUICK} --preset {preset} --epochs 2 --no-fallback --data", folder)
    result = cli("eval --data noise --model mokgr")
    # About 96 candidates are left by the filter; one standard error is .004 and .9.
    assert result["mrr"] == pytest.approx(sum(1 / k for k in range(1, 97)) / 96, abs=0.012)
    assert result["mr"] == pytest.approx(48.5, abs=3.5)
