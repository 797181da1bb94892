"""Scores and best answers for batches of directed queries, by id."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import NotFinite
from ..graph.adjacency import Answers
from ..graph.dataset import Dataset
from ..pipeline.progress import bar
from .calibration import odds
from .scoring import Scorer, finite, score, score_without

CELLS = {"cpu": 2**24, "cuda": 2**28}  # scores held at once


class Found(NamedTuple):
    """Answers, grouped by query, on the CPU."""

    query: Tensor
    entity: Tensor
    score: Tensor
    odds: Tensor  # see `calibration`
    lift: Tensor  # the score, less the mean over all entities
    known: Tensor

    def take(self, rows: Tensor | slice) -> Found:
        return Found(*(field[rows] for field in self))

    @staticmethod
    def join(parts: list[Found]) -> Found:
        return Found(*map(torch.cat, zip(*parts, strict=True)))


class _Batch(NamedTuple):
    start: int  # its first query
    scores: Tensor  # [B, N]; minus infinity for a known answer
    total: Tensor  # [B]: their log-sum-exp
    mean: Tensor

    def found(self, row: Tensor, entity: Tensor, known: bool = False) -> Found:
        values = self.scores[row, entity]
        figures = values, odds(values, self.total[row]), values - self.mean[row]
        fields = row + self.start, entity, *figures, torch.full_like(row, known, dtype=torch.bool)
        return Found(*(field.cpu() for field in fields))


@dataclass(frozen=True)
class Engine:
    """The dataset's `train` triples are the known facts."""

    scorer: Scorer
    dataset: Dataset
    refuted: Answers | None = None  # known-false facts, which are never offered

    def best(
        self,
        subject: Tensor,
        relation: Tensor,
        top: int,
        include_known: bool = False,
        candidates: Tensor | None = None,
    ) -> Found:
        """Each query's top answers, best first. Equal scores are in the order of their names."""
        device, top = self.dataset.device, min(top, self.dataset.entities)
        queries = torch.stack([subject, relation], 1).to(device)
        candidates = None if candidates is None else candidates.to(device)
        parts = []
        for batch in self._batches(queries, self._scores):
            offered = batch.scores
            if self.refuted:
                asked = queries[batch.start : batch.start + len(offered)].T
                offered[self.refuted.lookup(*asked)] = -torch.inf
            row, column = _top(offered if candidates is None else offered[:, candidates], top)
            parts.append(batch.found(row, column if candidates is None else candidates[column]))
        found = Found.join(parts)
        if not include_known:
            return found
        query, entity = self.dataset.train_answers.lookup(*queries.T)
        if candidates is not None:
            query, entity = (field[torch.isin(entity, candidates)] for field in (query, entity))
        if len(query):
            stored = self.judge(torch.cat([queries[query], entity[:, None]], 1))
            found = Found.join([found, stored._replace(query=query.cpu())])
        return found.take(_first(found.query, found.odds, top))

    def judge(self, triples: Tensor) -> Found:
        """Each directed triple's object as an answer to its query, in the order given.

        A known fact is judged as if it were not known: with its own edge hidden.
        """
        triples = triples.to(self.dataset.device)
        known = self.dataset.train_answers.contains(*triples.T)
        (stored,), (new,) = (flags.nonzero(as_tuple=True) for flags in (known, ~known))
        parts = []
        for batch in self._batches(triples[stored], self._scores_without):
            rows = torch.arange(len(batch.scores), device=triples.device)
            parts.append(batch.found(rows, triples[stored[rows + batch.start], 2], known=True))
        queries, query = torch.unique(triples[new, :2], dim=0, return_inverse=True)
        query, order = query.sort(stable=True)
        for batch in self._batches(queries, self._scores):
            ends = query.new_tensor([batch.start, batch.start + len(batch.scores)])
            own = slice(*torch.searchsorted(query, ends).tolist())
            parts.append(batch.found(query[own] - batch.start, triples[new[order[own]], 2]))
        found = Found.join(parts).take(torch.cat([stored, new[order]]).argsort().cpu())
        return found._replace(query=torch.arange(len(triples)))

    def _scores(self, queries: Tensor) -> Tensor:
        return score(self.scorer, *queries.T.contiguous())

    def _scores_without(self, triples: Tensor) -> Tensor:
        return score_without(self.scorer, triples)

    def _batches(self, rows: Tensor, scores_of: Callable[[Tensor], Tensor]) -> Iterator[_Batch]:
        """`rows` are queries; or triples, whose own objects then count as unknown."""
        fitting = CELLS[self.dataset.device.type] // self.dataset.entities
        size = max(1, min(self.scorer.batch_size, fitting))
        with bar("Answering", shown=len(rows) > size) as report:
            for start in range(0, len(rows), size):
                with torch.no_grad():
                    scores = scores_of(part := rows[start : start + size])
                if not finite(scores):
                    raise NotFinite
                mean = scores.mean(1)
                query, entity = self.dataset.train_answers.lookup(part[:, 0], part[:, 1])
                other = entity != part[query, 2] if part.shape[1] == 3 else slice(None)
                scores[query[other], entity[other]] = -torch.inf
                yield _Batch(start, scores, _log_sum_exp(scores), mean)
                report(min(1, (start + size) / len(rows)), start + size)


def _log_sum_exp(scores_BN: Tensor) -> Tensor:
    """The floor keeps a CPU from slowing down on numbers that underflow."""
    peak = scores_BN.amax(1).nan_to_num(neginf=0)
    return (scores_BN - peak[:, None]).clamp_(min=-80).exp_().sum(1).double().log() + peak


def _top(scores_BN: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of each row's k best finite scores, in order."""
    values, columns = scores_BN.topk(min(k + 1, scores_BN.shape[1]))
    if values.shape[1] > k:  # topk breaks a tie at the cut in no set order
        for row in ((values[:, k - 1] == values[:, k]) & values[:, k].isfinite()).nonzero()[:, 0]:
            above = int((values[row] > values[row, k]).sum())
            columns[row, above:k] = (scores_BN[row] == values[row, k]).nonzero()[: k - above, 0]
    columns, by_name = columns[:, :k].sort()
    values, order = values.gather(1, by_name).sort(descending=True, stable=True)
    row, place = values.isfinite().nonzero(as_tuple=True)
    return row, columns.gather(1, order)[row, place]


def _first(query: Tensor, merit: Tensor, k: int) -> Tensor:
    """The places of each query's k best entries, grouped by query and best first."""
    order = merit.argsort(descending=True, stable=True)
    order = order[query[order].argsort(stable=True)]
    return order[torch.arange(len(order)) - torch.searchsorted(query[order], query[order]) < k]
