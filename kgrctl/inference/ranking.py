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
from ..training import collectives
from . import likelihood
from .calibration import Curve, Guesses, odds
from .engine import Engine
from .scoring import Scorer, finite, score

RANKS, RELIABILITY = "ranks.arrow", "reliability.arrow"  # the files of an evaluation
CALIBRATION_SAMPLE = 10_000
COMPARISONS = 2**22  # scores compared at once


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
    guesses: tuple[int, Answers] | None = None,
) -> Ranks:
    """Rank each directed triple's object. `known` must contain the triples themselves.

    Triples that share a subject and relation share one call of the scorer, and the ranks of a team
    take batches in turn. `guesses` asks for each query's k best candidates too, given which known
    answers are to count as missing rather than be filtered.
    """
    stride = int(triples[:, 1].max()) + 1
    keys, query = torch.unique(triples[:, 0] * stride + triples[:, 1], return_inverse=True)
    query, order = query.sort(stable=True)
    size = batch_size or int(-collectives.all_reduce_max(-scorer.batch_size)[0])
    starts = torch.arange(0, len(keys) + size, size, device=keys.device)
    bounds = torch.searchsorted(query, starts).tolist()
    counts, sound = query.new_zeros(2, len(query)), True
    best = torch.zeros(2, len(keys), guesses[0] if guesses else 0, device=keys.device)
    for i in range(collectives.rank(), len(bounds) - 1, collectives.world_size()):
        batch = slice(i * size, (i + 1) * size)
        subject, relation = keys[batch] // stride, keys[batch] % stride
        scores_BN = score(scorer, subject, relation)
        if not (sound := finite(scores_BN)):
            break
        row, place = query[bounds[i] : bounds[i + 1]] - i * size, order[bounds[i] : bounds[i + 1]]
        own = scores_BN[row, triples[place, 2], None]
        if guesses:
            missing = guesses[1].lookup(subject, relation)
            held = scores_BN[missing]
        scores_BN[known.lookup(subject, relation)] = -torch.inf
        step = max(1, COMPARISONS // scores_BN.shape[1])
        for rows, places, wanted in zip(*(t.split(step) for t in (row, place, own)), strict=True):
            counts[:, places] = torch.stack(_count(scores_BN.index_select(0, rows), wanted))
        if guesses:
            values, entity = _best(scores_BN.index_put_(missing, held), guesses[0])
            best[0, batch] = values
            best[1, batch] = guesses[1].contains(subject[:, None], relation[:, None], entity)
        report(min(batch.stop / len(keys), 1), i * size + len(subject))
    if collectives.all_reduce_max(not sound)[0]:
        raise NotFinite
    (better, tied), (values, correct) = (
        collectives.all_reduce_sum(counts).cpu(),
        collectives.all_reduce_sum(best).cpu(),
    )
    return Ranks(better, tied + 1, len(keys), Guesses(values, correct > 0) if guesses else None)


def calibrate(scorer: Scorer, dataset: Dataset, sample: int) -> tuple[Ranks, Curve]:
    """Rank a sample of the validation triples, and fit probabilities and likelihoods to them."""
    ranks = rank(scorer, dataset.shuffled_valid()[:sample], dataset.fitting_answers)
    return ranks, likelihood.fit(Engine(scorer, dataset), sample)


def _best(scores_BN: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The odds and ids of each row's k best entities. It overwrites the scores."""
    values, entity = scores_BN.max(1, keepdim=True) if k == 1 else scores_BN.topk(k)
    total = scores_BN.sub_(values[:, :1]).clamp_(min=-80).exp_().sum(1, keepdim=True).log()
    return odds(values - values[:, :1], total), entity


def _count(scores_BN: Tensor, own_B1: Tensor) -> tuple[Tensor, Tensor]:
    """How many scores in each row exceed its own, and how many equal it."""
    # Summing floats is several times as fast as summing booleans, and exact below 2**24.
    exact = torch.float32 if scores_BN.shape[1] < 2**24 else torch.float64
    flags = torch.empty_like(scores_BN, dtype=exact)
    above = torch.gt(scores_BN, own_B1, out=flags).sum(1)
    return above.long(), torch.eq(scores_BN, own_B1, out=flags).sum(1).long()
