"""Two sparse terms that the backbone need not spend its capacity on, nor overfit.

One rewards entities that answer the query's relation elsewhere. The other rewards the subject's
neighbours, by a weight for each pair of query relation and edge relation.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.kernels import View

from ..ragged import Lists
from .losses import Targets

PACE = 10.0  # these weights must travel much further than embeddings do, at the same rate
Terms = tuple[Tensor, Tensor]  # positions in the flattened [B, N] logits, and what to add there


class Prior(nn.Module):
    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self.dataset, self.entities, kinds = dataset, dataset.entities, 2 * dataset.relations
        _, relation, answer = dataset.directed(dataset.train).unbind(1)
        self.keys, self.counts = torch.unique(relation * self.entities + answer, return_counts=True)
        self.answerers = Lists(torch.bincount(self.keys // self.entities, minlength=kinds))
        self.neighbours = Lists(dataset.graph.ptr.diff())
        self.shared = nn.Parameter(torch.tensor([1.0, 2.0]) / PACE)
        self.own = nn.Parameter(torch.zeros(kinds, 2))
        self.links = nn.Parameter(torch.zeros(kinds, kinds + 1))

    def forward(
        self, subject: Tensor, relation: Tensor, asked: tuple[Tensor, Targets] | None = None
    ) -> Terms:
        """In training, `asked` holds each query's answer and all its known ones, which must get
        nothing from their own triples."""
        terms = [self.popular(relation), self.linked(subject, relation, asked and asked[0])]
        if asked:
            terms.append(self.discount(relation, asked[1]))
        places, values = zip(*terms, strict=True)
        return torch.cat(places), torch.cat(values)

    def bonus(self, relation: Tensor, count: Tensor) -> Tensor:
        weights = (PACE * self.shared + self.own).index_select(0, relation)
        return weights[:, 0] * count.log1p() + weights[:, 1] * (count > 0)

    def popular(self, relation: Tensor) -> Terms:
        query, place, valid = self.answerers.read(relation)
        values = self.bonus(self.keys // self.entities, self.counts).index_select(0, place)
        entity = (self.keys % self.entities).index_select(0, place)
        return query * self.entities + entity, values * valid

    def discount(self, relation: Tensor, known: Targets) -> Terms:
        asked = relation[known.row]
        place = torch.searchsorted(self.keys, asked * self.entities + known.entity)
        count = self.counts[place.clamp_(max=len(self.keys) - 1)]
        change = self.bonus(asked, count - 1) - self.bonus(asked, count)
        return known.row * self.entities + known.entity, change * known.valid

    def linked(self, subject: Tensor, relation: Tensor, answer: Tensor | None) -> Terms:
        graph = self.dataset.graph
        query, edge, counts = self.neighbours.read(subject)
        kind, target = graph.relation[edge].long(), graph.target[edge].long()
        counts = counts & (kind != relation[query])
        if answer is not None:
            triples = torch.stack([subject, relation, answer], 1)
            view = View.without(graph, triples, whole_pair=self.dataset.pairs_apart)
            counts = counts & ~view.hides(query, subject[query], kind, target)
        values = self.links.view(-1).index_select(0, relation[query] * (graph.loop + 1) + kind)
        return query * self.entities + target, PACE * values * counts
