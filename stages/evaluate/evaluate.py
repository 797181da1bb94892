"""The evaluation stage, and the baseline that it shows beside every model."""

from __future__ import annotations

import polars as pl
import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.distributed import team
from kgrctl.errors import UserError
from kgrctl.graph import MultiMap, shuffled
from kgrctl.progress import bar, clock
from kgrctl.ranking import RANKS, RELIABILITY, rank
from kgrctl.scoring import load_scorer, read_curve
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact

from . import EvalConfig


class AnswerCounts:
    """Scores an entity by how often it answers the query's relation in training."""

    batch_size = 64

    def __init__(self, dataset: Dataset) -> None:
        _, relation, answer = dataset.directed(dataset.train).unbind(1)
        self.entities = dataset.entities
        self.answers = MultiMap(relation, answer, dataset.entities)
        _, self.counts = torch.unique(relation * dataset.entities + answer, return_counts=True)

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        distinct, row = torch.unique(relation, return_inverse=True)
        owner, place, _ = self.answers.places(distinct)
        scores = torch.zeros(len(distinct), self.entities, device=relation.device)
        scores[owner, self.answers.packed[place] % self.entities] = self.counts[place].float()
        return scores.index_select(0, row)


def evaluate(job: Job[EvalConfig]) -> Values:
    config, data = job.config, job.inputs["data"]
    unseen = config.split == "test" and "ind_entities" in data.results
    dataset = Dataset.load(data, job.runtime.device, unseen=unseen)
    stored = torch.cat([dataset.valid, dataset.test]) if unseen else getattr(dataset, config.split)
    model = job.inputs["model"]
    scorer, held_out = load_scorer(model, dataset, job.runtime), len(stored)
    stored = _unseen_by(model, dataset, stored)
    if not len(stored):
        why = " that the model was not trained on" * bool(held_out)
        raise UserError(f"The dataset has no {config.split} triples{why}.")
    trained_on = held_out - len(stored)
    if config.sample:
        stored = stored[shuffled(len(stored))[: config.sample].sort().values]
    triples, known, half = dataset.directed(stored), dataset.known_answers, len(stored)
    if dataset.device.type == "cuda":  # compile outside the timing
        rank(scorer, triples[: scorer.batch_size], known, config.batch_size)
    with bar("Ranking") as report:
        start = clock()
        ranks = rank(
            scorer, triples, known, config.batch_size, report, (1, dataset.answers(stored))
        )
        seconds = clock() - start

    assert ranks.guesses
    curve = read_curve(model)
    columns = {
        name: getattr(ranks, name).numpy() for name in ("rank", "reciprocal", "better", "tied")
    }
    table = pl.DataFrame({"asked": ["tail"] * half + ["head"] * half, **columns})
    if team.rank() == 0:
        dataset.named(stored.repeat(2, 1)).hstack(table).write_ipc(job.out / RANKS)
        curve.reliability(ranks.guesses).write_ipc(job.out / RELIABILITY)
    return {
        **ranks.metrics(),
        "queries": len(triples),
        "queries_per_s": ranks.distinct / seconds,
        "calibration_error": curve.error(ranks.guesses),
        "trained_on": trained_on,
        "tail": ranks[:half].metrics(),
        "head": ranks[half:].metrics(),
        "baseline": rank(AnswerCounts(dataset), triples, known).metrics(),
        "protocol": {
            "split": "ind_valid and ind_test" if unseen else config.split,
            "sample": config.sample,
            "graph": "ind_train" if unseen else "train",
            "directions": "both",
            "candidates": "all entities",
            "filter": "train, valid and test",
            "ties": "expected value",
            "baseline": "counts each relation's answers",
        },
        **job.runtime.report(),
    }


def _unseen_by(model: Artifact, dataset: Dataset, triples: Tensor) -> Tensor:
    """The triples, less any that a model from another dataset was trained on."""
    if dataset.artifact and model.made_from(dataset.artifact):
        return triples
    trained = Dataset.load(model.input("data"), torch.device("cpu"))
    ours = dataset.named(triples).with_row_index()
    fresh = ours.join(trained.named(trained.train), on=["head", "relation", "tail"], how="anti")
    return triples[fresh["index"].sort().to_list()]
