"""The evaluation stage, and the baseline that it shows beside every model."""

from __future__ import annotations

import polars as pl
import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.graph import MultiMap
from kgrctl.progress import bar, clock
from kgrctl.ranking import rank
from kgrctl.scoring import load_scorer
from kgrctl.stage import Job, Values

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
        owner, place = self.answers.places(distinct)
        scores = torch.zeros(len(distinct), self.entities, device=relation.device)
        scores[owner, self.answers.packed[place] % self.entities] = self.counts[place].float()
        return scores.index_select(0, row)


def evaluate(job: Job[EvalConfig]) -> Values:
    config, data = job.config, job.inputs["data"]
    unseen = config.split == "test" and "ind_entities" in data.results
    dataset = Dataset.load(data, job.runtime.device, unseen=unseen)
    stored = torch.cat([dataset.valid, dataset.test]) if unseen else getattr(dataset, config.split)
    if not len(stored):
        raise UserError(f"The dataset has no {config.split} triples.")
    triples, known, half = dataset.directed(stored), dataset.known_answers, len(stored)
    scorer = load_scorer(job.inputs["model"], dataset, job.runtime)
    if dataset.device.type == "cuda":  # compile outside the timing
        rank(scorer, triples[: scorer.batch_size], known, config.batch_size)
    with bar("Ranking") as report:
        start = clock()
        ranks = rank(scorer, triples, known, config.batch_size, report)
        seconds = clock() - start

    entities = pl.read_ipc(data.path / f"{'ind_' * unseen}entities.arrow")["name"]
    relations = pl.read_ipc(data.path / "relations.arrow")["name"]
    head, relation, tail = stored.repeat(2, 1).T.cpu().numpy()
    columns = {
        "head": entities.gather(head),
        "relation": relations.gather(relation),
        "tail": entities.gather(tail),
        "asked": ["tail"] * half + ["head"] * half,
        **{name: getattr(ranks, name).numpy() for name in ("rank", "reciprocal", "better", "tied")},
    }
    pl.DataFrame(columns).write_ipc(job.out / "ranks.arrow")
    return {
        **ranks.metrics(),
        "queries": len(triples),
        "queries_per_s": ranks.distinct / seconds,
        "tail": ranks[:half].metrics(),
        "head": ranks[half:].metrics(),
        "baseline": rank(AnswerCounts(dataset), triples, known).metrics(),
        "protocol": {
            "split": "ind_valid and ind_test" if unseen else config.split,
            "graph": "ind_train" if unseen else "train",
            "directions": "both",
            "candidates": "all entities",
            "filter": "train, valid and test",
            "ties": "expected value",
            "baseline": "counts each relation's answers",
        },
        **job.runtime.report(),
    }
