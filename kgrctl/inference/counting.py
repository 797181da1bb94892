"""The counting baseline, and a model that is backed by it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..graph.adjacency import invert
from ..graph.dataset import Dataset
from .batches import BatchScorer, batch_size_for, scores_of
from .scores import Scores, weighted_sum, with_background

if TYPE_CHECKING:
    from .scoring import Explanation, Scorer

COUNTS_ALONE = "counts alone"  # in place of their weight


class AnswerCounts(BatchScorer):
    """Scores an entity by the log of how often it answers the query's relation in training.

    That is the entity's count of the inverse relation, so its profile decides it.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.profiles = dataset, dataset.profiles
        self.batch_size = batch_size_for(len(self.profiles), 64, dataset.device)

    def scores(self, rows: Tensor) -> Scores:
        profiles, inverse = self.profiles, invert(rows[:, 1], self.dataset.relations)
        background = torch.zeros(len(rows), len(profiles), device=rows.device)
        profiles.add_by_count(background, inverse, lambda _, counts: _scale(counts))
        if rows.shape[1] == 2:
            nobody = torch.full_like(rows[:, :1], self.dataset.entities)
            return with_background(profiles, background, nobody, background[:, :1])
        stored = self.dataset.train_answers.contains(*rows.T)
        others = profiles.count(profiles.of_entity[rows[:, 2]], inverse) - stored.long()
        return with_background(profiles, background, rows[:, 2:], _scale(others)[:, None])


def _scale(counts: Tensor) -> Tensor:
    """An entity that was never an answer scores 0, as if it had been one a tenth of a time."""
    return (10.0 * counts).log1p()


class Backed(BatchScorer):
    """A model's scores plus the counting baseline's, at a weight; or the baseline's alone."""

    def __init__(self, model: Any, counts: AnswerCounts, weight: float | str) -> None:
        self.model, self.counts = model, counts
        self.weight = math.inf if weight == COUNTS_ALONE else float(weight)
        self.batch_size = batch_size_for(
            len(counts.profiles), model.batch_size, counts.dataset.device
        )
        self.explain = self._explain if getattr(model, "explain", None) else None

    def scores(self, rows: Tensor) -> Scores:
        counts = self.counts.scores(rows)
        if self.weight == math.inf:
            return counts
        return with_counting(scores_of(self.model, rows), counts, self.weight)

    def _explain(self, *query: Any, **options: Any) -> Explanation:
        found = self.model.explain(*query, **options)
        return found._replace(carried_score=found.carried_score and self.weight < math.inf)


def with_counting(model: Scores, counts: Scores, weight: float) -> Scores:
    ones = model.table.new_ones(len(model))
    return weighted_sum([counts, model], [weight * ones, ones])


def backed(scorer: Scorer, dataset: Dataset, results: Mapping[str, Any]) -> Scorer:
    """The scorer with whatever help from counting its stage's results prescribe."""
    weight = results.get("counting_weight")
    return Backed(scorer, AnswerCounts(dataset), weight) if weight else scorer
