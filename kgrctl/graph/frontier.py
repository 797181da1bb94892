"""The sets of nodes that a batch of queries has reached, and the graph as each query sees it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import padding
from .adjacency import Graph, invert, offsets

ANY_RELATION = -1
SPARE = 1024  # cells past the end of a [B, N] table, for padding to write to


@dataclass(frozen=True, eq=False)
class Nodes:
    """Distinct (query, entity) rows, grouped by query: query q owns rows `ptr[q]:ptr[q + 1]`.

    Rows from `ptr[-1]` on are padding (see `sizes`). Their ids are valid; their values are not.
    """

    entity: Tensor  # [M] int64
    ptr: Tensor  # [B + 1] int64
    padded: bool = field(default_factory=padding.padded)

    @classmethod
    def one_each(cls, entity: Tensor) -> Nodes:
        return cls(entity.contiguous(), torch.arange(len(entity) + 1, device=entity.device))

    @classmethod
    def marked(cls, mask_BN: Tensor) -> Nodes:
        (queries, entities), cells = mask_BN.shape, padding.places(mask_BN.flatten())
        starts = torch.arange(0, (queries + 1) * entities, entities, device=cells.device)
        return cls(cells % entities, torch.searchsorted(cells, starts))

    def __len__(self) -> int:
        return len(self.entity)

    @property
    def queries(self) -> int:
        return len(self.ptr) - 1

    @cached_property
    def counts(self) -> Tensor:
        return self.ptr.diff()

    @cached_property
    def row(self) -> Tensor:
        return torch.arange(len(self), device=self.entity.device)

    @cached_property
    def query(self) -> Tensor:
        if self.padded:
            return padding.owners(self.ptr[1:], self.row)
        return torch.repeat_interleave(self.counts, output_size=len(self))

    @cached_property
    def real(self) -> Tensor:
        return self.row < self.ptr[-1]

    def cells(self, entities: int) -> Tensor:
        """Each row's place in a flat [B, N] table that has `SPARE` more cells."""
        cells = self.entity.add(self.query, alpha=entities)
        if self.padded:
            return cells.where(self.real, self.row % SPARE + self.queries * entities)
        return cells

    def table(self, entities: int) -> Tensor:
        """[B, N] int32: the row of each (query, entity), or -1."""
        table = self.entity.new_full((self.queries * entities + SPARE,), -1, dtype=torch.int32)
        return table.scatter_(0, self.cells(entities), self.row.int())[:-SPARE].view(-1, entities)

    def each(self, values_XB: Tensor) -> Tensor:
        """[X, M]: the values of each row's query."""
        return _Each.apply(values_XB, self)

    def where(self, mask: Tensor) -> tuple[Nodes, Tensor]:
        """A subset, and its rows here. Padding has row `len(self)`."""
        rows = padding.places(mask & self.real if self.padded else mask)
        entity = F.pad(self.entity, (0, 1)) if self.padded else self.entity
        return Nodes(entity.index_select(0, rows), torch.searchsorted(rows, self.ptr)), rows

    def extend(self, new: Nodes, active_B: Tensor) -> tuple[Nodes, Tensor]:
        """Append `new` to the rows of each active query, and drop the other queries.

        Also returns each row's origin: its row in `self`, or `len(self)` plus its row in `new`.
        """
        starts = torch.stack([self.ptr[:-1], new.ptr[:-1] + len(self)], 1)
        counts = torch.stack([self.counts, new.counts], 1) * active_B[:, None]
        origin = padding.spread(starts.flatten(), counts.flatten()).place
        entity = torch.cat([self.entity, new.entity]).index_select(0, origin)
        return Nodes(entity, offsets(counts.sum(1)).clamp_(max=len(origin))), origin


class _Each(torch.autograd.Function):
    """A gather whose gradient sums whole segments, with no atomics and no padding."""

    @staticmethod
    def forward(ctx: Any, values_XB: Tensor, nodes: Nodes) -> Tensor:
        ctx.ptr = nodes.ptr
        return values_XB.gather(1, nodes.query.expand(len(values_XB), -1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        sums = [torch.segment_reduce(g, "sum", offsets=ctx.ptr, unsafe=True) for g in grad]
        return torch.stack(sums), None


@dataclass(frozen=True, eq=False)
class View:
    """A graph in which each query has its own training edge hidden, in both directions."""

    graph: Graph
    hidden: Tensor  # [B, 4] int64: subject, object, relation and inverse; -1 as subject hides none
    is_whole: bool = False  # no query hides anything

    @classmethod
    def whole(cls, graph: Graph, queries: int) -> View:
        return cls(graph, torch.full((queries, 4), -1, device=graph.device), is_whole=True)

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
