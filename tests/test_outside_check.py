"""PyKEEN's evaluator against ours, on the same scores. It runs if PyKEEN is installed."""

import pytest
import torch
from support import random_dataset

from kgrctl.ranking import rank


@pytest.mark.parametrize("tied", [False, True])
def test_pykeen_agrees(tied, monkeypatch, tmp_path):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    pytest.importorskip("pykeen")
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models.baseline.models import EvaluationOnlyModel
    from pykeen.triples import CoreTriplesFactory

    dataset = random_dataset(entities=25, sizes=(400, 60, 60))
    scores = torch.randn(25, 6, 25, generator=torch.Generator().manual_seed(0))
    scores = scores.round() if tied else scores

    class Table(EvaluationOnlyModel):
        device = dataset.device

        def score_t(self, hr_batch, **_):
            return scores[hr_batch[:, 0], hr_batch[:, 1]]

        def score_h(self, rt_batch, **_):
            return scores[rt_batch[:, 1], rt_batch[:, 0] + 3]

    theirs = RankBasedEvaluator().evaluate(
        Table(CoreTriplesFactory(dataset.train, 25, 3)),
        dataset.test,
        batch_size=16,
        additional_filter_triples=[dataset.train, dataset.valid],
    )
    ranks = rank(
        lambda s, r: scores[s, r], dataset.directed(dataset.test), dataset.known_answers, 8
    )
    names = {"mrr": "mrr", "hits1": "hits@1", "hits3": "hits@3", "hits10": "hits@10", "mr": "mr"}
    for side, rows in (("both", slice(None)), ("tail", slice(60)), ("head", slice(60, None))):
        for key, value in ranks[rows].metrics().items():
            worst, middle, best = (
                theirs.get_metric(f"{side}.{ties}.{names[key]}")
                for ties in ("pessimistic", "realistic", "optimistic")
            )
            if tied and key != "mr":  # it takes the metric of the mean rank; we, the mean metric
                assert worst < value < best
            else:
                assert value == pytest.approx(middle, rel=1e-5)
