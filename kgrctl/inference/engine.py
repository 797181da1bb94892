"""Scores and best answers for batches of directed queries, by id."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.adjacency import Answers
from ..graph.dataset import Dataset
from ..graph.grouped import first_of_each
from ..graph.types import Types
from ..pipeline.progress import bar
from .batches import asking, distinct_queries, in_batches
from .calibration import odds
from .scores import Scores
from .scoring import Scorer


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
    rows: slice
    scores: Scores  # known answers are excluded
    total: Tensor  # [B]: their log-sum-exp
    mean: Tensor

    def found(self, row: Tensor, entity: Tensor, known: bool = False) -> Found:
        values = self.scores.at(row, entity)
        figures = values, odds(values, self.total[row]), values - self.mean[row]
        fields = (
            row + self.rows.start,
            entity,
            *figures,
            torch.full_like(row, known, dtype=torch.bool),
        )
        return Found(*(field.cpu() for field in fields))


@dataclass(frozen=True)
class Engine:
    """The dataset's `train` triples are the known facts."""

    scorer: Scorer
    dataset: Dataset
    refuted: Answers | None = None  # known-false facts, which are never offered
    types: Types | None = None  # nor are answers of an impossible type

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
        order = relation.argsort(stable=True).cpu()  # a model may share work within a relation
        queries = torch.stack([subject, relation], 1)[order].to(device)
        candidates = None if candidates is None else candidates.to(device)
        parts = []
        for batch in self._batches(queries, self.types):
            if self.refuted:
                batch.scores.exclude(*self.refuted.lookup(*queries[batch.rows].T))
            if candidates is None:
                parts.append(batch.found(*batch.scores.top(top)))
                continue
            every = torch.arange(len(batch.scores), device=device)[:, None]
            row, column = Scores(batch.scores.at(every, candidates)).top(top)
            parts.append(batch.found(row, candidates[column]))
        found = Found.join(parts)
        found = found._replace(query=order[found.query])
        found = found.take(self.may_ask(subject, relation)[found.query])
        if not include_known:
            return found.take(found.query.argsort(stable=True))
        query, entity = self.dataset.train_answers.lookup(*queries.T)
        if candidates is not None:
            query, entity = (field[torch.isin(entity, candidates)] for field in (query, entity))
        if len(query):
            stored = self.judge(torch.cat([queries[query], entity[:, None]], 1))
            found = Found.join([found, stored._replace(query=order[query.cpu()])])
        return found.take(first_of_each(found.query, found.odds, top))

    def may_ask(self, subject: Tensor, relation: Tensor) -> Tensor:
        """Whether each subject's types allow its relation. The arguments are on the CPU."""
        if not self.types or not len(subject):
            return torch.ones(len(subject), dtype=torch.bool)
        return self.types.may_hold(subject, relation)

    def judge(self, triples: Tensor) -> Found:
        """Each directed triple's object as an answer to its query, in the order given.

        A known fact is judged as if it were not known: with its own edge hidden.
        """
        triples = triples.to(self.dataset.device)
        known = self.dataset.train_answers.contains(*triples.T)
        (stored,), (new,) = (flags.nonzero(as_tuple=True) for flags in (known, ~known))
        parts = []
        for batch in self._batches(triples[stored]):
            rows = torch.arange(len(batch.scores), device=triples.device)
            parts.append(batch.found(rows, triples[stored[batch.rows], 2], known=True))
        queries, query, order = distinct_queries(triples[new])
        for batch in self._batches(queries):
            own = asking(query, batch.rows)
            parts.append(batch.found(query[own] - batch.rows.start, triples[new[order[own]], 2]))
        found = Found.join(parts).take(torch.cat([stored, new[order]]).argsort().cpu())
        return found._replace(query=torch.arange(len(triples)))

    def _batches(self, rows: Tensor, types: Types | None = None) -> Iterator[_Batch]:
        """`rows` are queries; or triples, whose own objects then count as unknown."""
        with bar("Answering", shown=len(rows) > self.scorer.batch_size) as report:
            for batch, (scores,) in in_batches([self.scorer], rows, report=report):
                mean, part = scores.mean(), rows[batch]
                scores = scores.of_types(types, part[:, 1]) if types else scores
                query, entity = self.dataset.train_answers.lookup(part[:, 0], part[:, 1])
                other = entity != part[query, 2] if part.shape[1] == 3 else slice(None)
                scores.exclude(query[other], entity[other])
                yield _Batch(batch, scores, scores.log_sum_exp(), mean)
