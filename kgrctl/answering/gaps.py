"""Which queries are likely to lack an answer at all, judged by the relations entities hold."""

from __future__ import annotations

import torch
from torch import Tensor

from ..dataset import Dataset
from ..graph import offsets
from ..sizes import ranges

PARTNERS = 8  # for each relation, the relations that it most suggests
RARE = 1e-4


class Gaps:
    """Holding relation a suggests relation b by the share of a's holders that also hold b.

    An entity's *need* of b is the geometric mean of what its relations suggest, so that one of
    them can rule b out. If it holds b already, it is the share of b's holders that hold it twice.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.kinds = kinds = 2 * dataset.relations
        subject, held, _ = dataset.directed(dataset.train.cpu()).unbind(1)
        self.pairs, times = torch.unique(subject * kinds + held, return_counts=True)
        self.subject, self.held = self.pairs // kinds, self.pairs % kinds
        self.sizes = torch.bincount(self.subject, minlength=dataset.entities)
        mine, other = self._holdings(self.subject)
        both = (self.held[mine] * kinds + self.held[other])[(mine != other) | (times[mine] > 1)]
        together = torch.bincount(both, minlength=kinds**2).view(kinds, kinds)
        self.suggests = RARE + together / (torch.bincount(self.held, minlength=kinds)[:, None] + 1)

    def _holdings(self, subject: Tensor) -> tuple[Tensor, Tensor]:
        return ranges(offsets(self.sizes)[subject], self.sizes[subject])

    def need(self, subject: Tensor, relation: Tensor) -> Tensor:
        query, place = self._holdings(subject)
        logs = self.suggests[self.held[place], relation[query]].log()
        mean = torch.zeros(len(subject)).index_add_(0, query, logs) / self.sizes[subject]
        holds = torch.isin(subject * self.kinds + relation, self.pairs)
        return torch.where(holds, self.suggests.diagonal()[relation], mean.exp().nan_to_num(RARE))

    def neediest(self, relation: int | None, count: int) -> Tensor:
        """[count, 2] (subject, directed relation), of any relation or of one, either way."""
        allowed = torch.arange(self.kinds)
        if relation is not None:
            allowed = torch.tensor([relation, relation + self.kinds // 2])
        partners = allowed[self.suggests[:, allowed].topk(min(PARTNERS, len(allowed))).indices]
        keys = torch.unique(self.subject[:, None] * self.kinds + partners[self.held])
        queries = torch.stack([keys // self.kinds, keys % self.kinds], 1)
        return queries[self.need(*queries.T).argsort(descending=True, stable=True)[:count]]
