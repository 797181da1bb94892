"""Scores, probabilities and best answers for batches of directed queries, by id."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..calibration import Curve, odds
from ..errors import NotFinite
from ..graph import Answers
from ..progress import bar
from ..scoring import Scorer, finite, score


class Found(NamedTuple):
    """Answers, grouped by query."""

    query: Tensor
    entity: Tensor
    score: Tensor
    probability: Tensor
    known: Tensor


@dataclass(frozen=True)
class Engine:
    scorer: Scorer
    curve: Curve
    known: Answers
    device: torch.device

    def best(
        self,
        subject: Tensor,
        relation: Tensor,
        top: int,
        include_known: bool = False,
        candidates: Tensor | None = None,
    ) -> Found:
        """Each query's top answers, best first. Equal scores are in the order of their names."""
        parts = []
        for start, scores, unknown, total in self._batches(subject, relation):
            offered = scores if include_known else unknown
            if candidates is not None:
                offered = offered[:, candidates.to(self.device)]
            cut = offered.topk(min(top, offered.shape[1])).values[:, -1:]
            row, column = (offered >= cut.clamp(min=torch.finfo(cut.dtype).min)).nonzero(
                as_tuple=True
            )
            order = offered[row, column].argsort(descending=True, stable=True)
            order = order[row[order].argsort(stable=True)]
            order = order[
                torch.arange(len(row), device=self.device) - torch.searchsorted(row, row) < top
            ]
            entity = (
                column[order] if candidates is None else candidates.to(self.device)[column[order]]
            )
            parts.append(self._describe(start, scores, unknown, total, row[order], entity))
        return Found(*map(torch.cat, zip(*parts, strict=True)))

    def judge(self, triples: Tensor) -> Found:
        """Each directed triple's object as an answer to its query, in the order given."""
        queries, query = torch.unique(triples[:, :2], dim=0, return_inverse=True)
        query, order = query.sort(stable=True)
        parts = []
        for start, scores, unknown, total in self._batches(*queries.T):
            first, last = torch.searchsorted(
                query, torch.tensor([start, start + len(scores)])
            ).tolist()
            row, entity = query[first:last] - start, triples[order[first:last], 2]
            parts.append(
                self._describe(
                    start, scores, unknown, total, row.to(self.device), entity.to(self.device)
                )
            )
        given_order = order.argsort()
        return Found(*(torch.cat(field)[given_order] for field in zip(*parts, strict=True)))

    def _batches(
        self, subject: Tensor, relation: Tensor
    ) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
        """Each batch's first query, scores, scores without known answers, and their log-sum-exp."""
        size = self.scorer.batch_size
        with bar("Answering", shown=len(subject) > size) as report:
            for start in range(0, len(subject), size):
                query = [
                    t[start : start + size].to(self.device).contiguous()
                    for t in (subject, relation)
                ]
                scores = score(self.scorer, *query)
                if not finite(scores):
                    raise NotFinite
                unknown = scores.index_put(self.known.lookup(*query), scores.new_tensor(-torch.inf))
                yield start, scores, unknown, unknown.logsumexp(1)
                report(min(1, (start + size) / len(subject)), start + size)

    def _describe(
        self,
        start: int,
        scores: Tensor,
        unknown: Tensor,
        total: Tensor,
        row: Tensor,
        entity: Tensor,
    ) -> Found:
        values, known = scores[row, entity], unknown[row, entity].isinf()
        probability = self.curve(odds(values, total[row], ~known))
        return Found(*(t.cpu() for t in (row + start, entity, values, probability, known)))
