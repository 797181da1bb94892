"""Filtered ranks, and the metrics over them.

An answer is placed by two counts: `better`, the unfiltered entities that outscore it, and `tied`,
those with its very score, itself included. Its rank is equally likely to be any of
better + 1 ... better + tied, and each metric is the expectation over those. With 2 better and
2 tied, the reciprocal rank is (1/3 + 1/4) / 2 and Hits@3 is 1/2.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .errors import NotFinite
from .graph import Answers
from .scoring import Scorer

COMPARISONS = 2**22  # scores compared at once


@dataclass(frozen=True)
class Ranks:
    better: Tensor
    tied: Tensor
    distinct: int  # the (subject, relation) queries that were scored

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

    def metrics(self) -> dict[str, float]:
        hits = {f"hits{k}": self.hits(k) for k in (1, 3, 10)}
        each = {"mrr": self.reciprocal, **hits, "mr": self.rank}
        return {name: float(values.mean()) for name, values in each.items()}


@torch.no_grad()
def rank(
    scorer: Scorer,
    triples: Tensor,
    known: Answers,
    batch_size: int | None = None,
    report: Callable[[float, int], None] = lambda fraction, count: None,
) -> Ranks:
    """Rank each directed triple's object. `known` must contain the triples themselves.

    Triples that share a subject and relation share one call of the scorer.
    """
    stride = int(triples[:, 1].max()) + 1
    keys, query = torch.unique(triples[:, 0] * stride + triples[:, 1], return_inverse=True)
    query, order = query.sort(stable=True)
    size = batch_size or scorer.batch_size
    starts = torch.arange(0, len(keys) + size, size, device=keys.device)
    bounds = torch.searchsorted(query, starts).tolist()
    better, tied = torch.empty_like(query), torch.empty_like(query)
    for i, batch in enumerate(keys.split(size)):
        subject, relation = batch // stride, batch % stride
        scores_BN = scorer(subject, relation)
        if not torch.stack(scores_BN.aminmax()).isfinite().all():
            raise NotFinite("The model gave a score that is NaN or infinite.")
        row, place = query[bounds[i] : bounds[i + 1]] - i * size, order[bounds[i] : bounds[i + 1]]
        own = scores_BN[row, triples[place, 2], None]
        scores_BN[known.lookup(subject, relation)] = -torch.inf
        step = max(1, COMPARISONS // scores_BN.shape[1])
        for rows, places, wanted in zip(*(t.split(step) for t in (row, place, own)), strict=True):
            better[places], tied[places] = _count(scores_BN.index_select(0, rows), wanted)
        done = i * size + len(batch)
        report(done / len(keys), done)
    return Ranks(better.cpu(), tied.cpu() + 1, len(keys))


def _count(scores_BN: Tensor, own_B1: Tensor) -> tuple[Tensor, Tensor]:
    """How many scores in each row exceed its own, and how many equal it."""
    # Summing floats is several times as fast as summing booleans, and exact below 2**24.
    exact = torch.float32 if scores_BN.shape[1] < 2**24 else torch.float64
    flags = torch.empty_like(scores_BN, dtype=exact)
    above = torch.gt(scores_BN, own_B1, out=flags).sum(1)
    return above.long(), torch.eq(scores_BN, own_B1, out=flags).sum(1).long()
