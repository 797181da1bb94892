"""The sets of nodes that a batch of queries has reached, and the graph as each query sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..graph import Graph, invert, offsets, ranges

ANY_RELATION = -1


@dataclass(frozen=True, eq=False)
class Nodes:
    """Distinct (query, entity) rows, grouped by query: query q owns rows `ptr[q]:ptr[q + 1]`."""

    entity: Tensor  # [M] int64
    ptr: Tensor  # [B + 1] int64

    @classmethod
    def one_each(cls, entity: Tensor) -> Nodes:
        return cls(entity.contiguous(), torch.arange(len(entity) + 1, device=entity.device))

    @classmethod
    def marked(cls, mask_BN: Tensor) -> Nodes:
        return cls(mask_BN.nonzero()[:, 1].contiguous(), offsets(mask_BN.sum(1)))

    def __len__(self) -> int:
        return len(self.entity)

    @property
    def queries(self) -> int:
        return len(self.ptr) - 1

    @cached_property
    def counts(self) -> Tensor:
        return self.ptr.diff()

    @cached_property
    def query(self) -> Tensor:
        return torch.repeat_interleave(self.counts, output_size=len(self))

    def table(self, entities: int) -> Tensor:
        """[B, N] int32: the row of each (query, entity), or -1."""
        device = self.entity.device
        table = torch.full((self.queries, entities), -1, dtype=torch.int32, device=device)
        table[self.query, self.entity] = torch.arange(len(self), dtype=torch.int32, device=device)
        return table

    def take(self, rows: Tensor) -> Nodes:
        """The subset at these ascending rows."""
        return Nodes(self.entity.index_select(0, rows), torch.searchsorted(rows, self.ptr))

    def rows_of(self, chosen_B: Tensor) -> Tensor:
        """The rows that belong to the chosen queries."""
        return ranges(self.ptr[:-1], self.counts * chosen_B)[1]

    def extend(self, new: Nodes, active_B: Tensor) -> tuple[Nodes, Tensor]:
        """Append `new` to the rows of each active query, and drop the other queries.

        Also returns each row's origin: its row in `self`, or `len(self)` plus its row in `new`.
        """
        starts = torch.stack([self.ptr[:-1], new.ptr[:-1] + len(self)], 1)
        counts = torch.stack([self.counts, new.counts], 1) * active_B[:, None]
        _, origin = ranges(starts.flatten(), counts.flatten())
        entity = torch.cat([self.entity, new.entity]).index_select(0, origin)
        return Nodes(entity, offsets(counts.sum(1))), origin


@dataclass(frozen=True, eq=False)
class View:
    """A graph in which each query has its own training edge hidden, in both directions."""

    graph: Graph
    hidden: Tensor  # [B, 4] int64: subject, object, relation and inverse; -1 as subject hides none

    @classmethod
    def whole(cls, graph: Graph, queries: int) -> View:
        return cls(graph, torch.full((queries, 4), -1, device=graph.device))

    @classmethod
    def without(cls, graph: Graph, triples: Tensor, *, whole_pair: bool = False) -> View:
        """Hide each directed triple from its query, or every edge between its two entities."""
        subject, relation, target = triples.unbind(1)
        inverse = invert(relation, graph.relations)
        if whole_pair:
            relation = inverse = torch.full_like(relation, ANY_RELATION)
        return cls(graph, torch.stack([subject, target, relation, inverse], 1))

    def hides(self, query: Tensor, source: Tensor, relation: Tensor, target: Tensor) -> Tensor:
        subject, answer, forward, backward = self.hidden[query].unbind(1)
        anything = (forward == ANY_RELATION) & (relation != self.graph.loop)
        there = (source == subject) & (target == answer) & (anything | (relation == forward))
        back = (source == answer) & (target == subject) & (anything | (relation == backward))
        return there | back

    def edges(self, nodes: Nodes) -> tuple[Tensor, Tensor, Tensor]:
        """The visible edges that leave the nodes, as (source row, relation, target entity)."""
        row, relation, target = self.graph.edges(nodes.entity)
        visible = ~self.hides(nodes.query[row], nodes.entity[row], relation, target)
        return row[visible], relation[visible], target[visible]
