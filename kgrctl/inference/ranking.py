"""Filtered ranks, and the metrics over them.

An answer is placed by two counts: `better`, the unfiltered entities that outscore it, and `tied`,
those with its very score, itself included. Its rank is equally likely to be any of
better + 1 ... better + tied, and each metric is the expectation over those. With 2 better and
2 tied, the reciprocal rank is (1/3 + 1/4) / 2 and Hits@3 is 1/2.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
import torch
from torch import Tensor

from ..errors import NotFinite
from ..graph.adjacency import Answers
from ..graph.dataset import Dataset
from ..graph.types import Types
from ..training import collectives
from . import likelihood
from .batches import asking, distinct_queries, in_batches
from .calibration import HOPELESS, Curve, Guesses, odds
from .engine import Engine
from .scores import Scores
from .scoring import Scorer

RANKS, RELIABILITY = "ranks.arrow", "reliability.arrow"  # the files of an evaluation
CALIBRATION_SAMPLE = 10_000


@dataclass(frozen=True)
class Ranks:
    better: Tensor
    tied: Tensor
    distinct: int = 0  # the (subject, relation) queries that were scored
    guesses: Guesses | None = None

    def __getitem__(self, rows: slice | Tensor) -> Ranks:
        return Ranks(self.better[rows], self.tied[rows], self.distinct)

    @property
    def rank(self) -> Tensor:
        return self.better + (self.tied.double() + 1) / 2

    @property
    def reciprocal(self) -> Tensor:
        first, count = self.better.double() + 1, self.tied.double()
        harmonic_gap = torch.digamma(first + count) - torch.digamma(first)
        return torch.where(count == 1, 1 / first, harmonic_gap / count)

    def hits(self, k: int) -> Tensor:
        return (k - self.better).clamp(min=0).minimum(self.tied) / self.tied.double()

    def each(self) -> dict[str, Tensor]:
        """Every metric, for each triple."""
        hits = {f"hits{k}": self.hits(k) for k in (1, 3, 10)}
        return {"mrr": self.reciprocal, **hits, "mr": self.rank}

    def metrics(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.each().items()}

    @classmethod
    def among(
        cls, scores: Scores, query: Tensor, answer: Tensor, known: tuple[Tensor, Tensor]
    ) -> Ranks:
        """Rank answers to a batch's queries, and exclude the known ones, which must hold them."""
        own = scores.at(query, answer)
        scores.exclude(*known)
        better, tied = scores.count(query, own)
        unknown = scores.entities - torch.bincount(known[0], minlength=len(scores))[query]
        return cls(better, 1 + tied.where(own.isfinite(), unknown - better))

    @classmethod
    def of(cls, table: pl.DataFrame) -> Ranks:
        """From rows of an evaluation's `RANKS`."""
        return cls(torch.tensor(table["better"].to_numpy()), torch.tensor(table["tied"].to_numpy()))


@torch.no_grad()
def rank(
    scorer: Scorer,
    triples: Tensor,
    known: Answers,
    batch_size: int | None = None,
    report: Callable[[float, int], None] = lambda fraction, count: None,
    missing: Answers | None = None,
    types: Types | None = None,
) -> Ranks:
    """Rank each directed triple's object. `known` must contain the triples themselves.

    Triples that share a subject and relation share one call of the scorer, and several processes
    take batches in turn. Given `missing`, each query's best guess is found too, for which those
    known answers count as correct rather than be filtered. Given `types`, entities of an
    impossible type tie for the last places, even if one of them is the answer.
    """
    queries, query, order = distinct_queries(triples)
    size = batch_size or int(-collectives.all_reduce_max(-scorer.batch_size)[0])
    counts, sound = query.new_zeros(2, len(query)), True
    best = torch.zeros(2, len(queries), 1, device=query.device)
    turn = collectives.rank(), collectives.world_size()
    try:
        for batch, (scores,) in in_batches([scorer], queries, size, report, turn):
            own, answers = asking(query, batch), known.lookup(*queries[batch].T)
            scores = scores.of_types(types, queries[batch, 1]) if types else scores
            if missing:
                best[:, batch, 0] = _guess(scores, queries[batch], answers, missing)
            ranks = Ranks.among(scores, query[own] - batch.start, triples[order[own], 2], answers)
            counts[:, order[own]] = torch.stack([ranks.better, ranks.tied])
    except NotFinite:
        sound = False
    if collectives.all_reduce_max(not sound)[0]:
        raise NotFinite
    (better, tied), (values, correct) = (
        collectives.all_reduce_sum(t).cpu() for t in (counts, best)
    )
    return Ranks(better, tied, len(queries), Guesses(values, correct > 0) if missing else None)


def calibrate(scorer: Scorer, dataset: Dataset, sample: int) -> tuple[Ranks, Curve]:
    """Rank a sample of the validation triples, and fit probabilities and likelihoods to them."""
    ranks = rank(scorer, dataset.shuffled_valid()[:sample], dataset.fitting_answers)
    return ranks, likelihood.fit(Engine(scorer, dataset), sample)


def _guess(
    scores: Scores, queries: Tensor, known: tuple[Tensor, Tensor], missing: Answers
) -> Tensor:
    """[2, B]: the odds of each query's best candidate, and whether that is a missing answer."""
    subject, relation = queries.T
    filtered = ~missing.contains(subject[known[0]], relation[known[0]], known[1])
    scores.exclude(known[0][filtered], known[1][filtered])
    query, best = scores.top(1)
    found = scores.table.new_tensor([[HOPELESS], [0]]).repeat(1, len(queries))
    found[0, query] = odds(scores.at(query, best), scores.log_sum_exp()[query]).float()
    found[1, query] = missing.contains(subject[query], relation[query], best).float()
    return found
