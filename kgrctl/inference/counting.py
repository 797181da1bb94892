"""The counting baseline, and a model that is backed by it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..graph.adjacency import MultiMap
from ..graph.dataset import Dataset

if TYPE_CHECKING:
    from .scoring import Explanation, Scorer

COUNTS_ALONE = "counts alone"  # in place of their weight


class AnswerCounts:
    """Scores an entity by the log of how often it answers the query's relation in training."""

    batch_size = 64

    def __init__(self, dataset: Dataset) -> None:
        _, relation, answer = dataset.directed(dataset.train).unbind(1)
        self.dataset, self.entities = dataset, dataset.entities
        self.answers = MultiMap(relation, answer, dataset.entities)
        _, self.counts = torch.unique(relation * dataset.entities + answer, return_counts=True)
        self.batch_size = max(1, min(self.batch_size, 2**24 // dataset.entities))

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        distinct, row = torch.unique(relation, return_inverse=True)
        owner, place, _ = self.answers.places(distinct)
        scores = torch.zeros(len(distinct), self.entities, device=relation.device)
        scores[owner, self.answers.packed[place] % self.entities] = _scale(self.counts[place])
        return scores.index_select(0, row)

    def without(self, triples: Tensor) -> Tensor:
        scores = self(triples[:, 0], triples[:, 1])
        (row,) = self.dataset.train_answers.contains(*triples.T).nonzero(as_tuple=True)
        _, relation, answer = triples[row].T
        place = torch.searchsorted(self.answers.packed, relation * self.entities + answer)
        return scores.index_put_((row, answer), _scale(self.counts[place] - 1))


def _scale(counts: Tensor) -> Tensor:
    """An entity that was never an answer scores 0, as if it had been one a tenth of a time."""
    return (10.0 * counts).log1p()


class Backed:
    """A model's scores plus the counting baseline's, at a weight; or the baseline's alone."""

    def __init__(self, model: Any, counts: AnswerCounts, weight: float | str) -> None:
        self.model, self.counts = model, counts
        self.weight = math.inf if weight == COUNTS_ALONE else float(weight)
        self.batch_size = model.batch_size
        self.explain = self._explain if getattr(model, "explain", None) else None

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        scores = self.counts(subject, relation)
        if self.weight == math.inf:
            return scores
        return scores.mul_(self.weight).add_(self.model(subject, relation))

    def without(self, triples: Tensor) -> Tensor:
        scores = self.counts.without(triples)
        if self.weight == math.inf:
            return scores
        return scores.mul_(self.weight).add_(self.model.without(triples))

    def _explain(self, *query: Any, **options: Any) -> Explanation:
        found = self.model.explain(*query, **options)
        return found._replace(carried_score=found.carried_score and self.weight < math.inf)


def backed(scorer: Scorer, dataset: Dataset, results: Mapping[str, Any]) -> Scorer:
    """The scorer with whatever help from counting its stage's results prescribe."""
    weight = results.get("counting_weight")
    return Backed(scorer, AnswerCounts(dataset), weight) if weight else scorer
