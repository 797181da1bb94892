"""A query must not see the fact that it asks for. This module says which edges it then lacks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from .adjacency import Adjacency, Graph, invert, locate, pack
from .frontier import Nodes

ANY_RELATION = -1
NO_GAP = 2**62
FOLDS = 8
G = TypeVar("G", bound=Adjacency, covariant=True)


def hiding_groups(triples: Tensor, entities: int, whole_pair: bool) -> Tensor:
    """A number below `len(triples)` for each stored triple. Equal ones are hidden together."""
    if not whole_pair:
        return torch.arange(len(triples), device=triples.device)
    low, high = triples[:, ::2].sort().values.unbind(1)
    return torch.unique(low * entities + high, return_inverse=True)[1]


def fold_of(triples: Tensor) -> Tensor:
    """One of `FOLDS` for each triple, by its two ends in either order."""
    low, high = triples[:, ::2].sort().values.unbind(1)
    return ((low * 0x9E3779B1 + high) * 0x2545F4914F6CDD1D >> 40) % FOLDS


class Runs(NamedTuple):
    """Runs of edges as their queries see them. Padding has no edges."""

    owner: Tensor  # the position of its entity
    relation: Tensor
    start: Tensor  # its first edge in the graph
    size: Tensor  # its visible edges
    gap: Tensor  # the one edge that is hidden among them, or NO_GAP


@dataclass(frozen=True, eq=False)
class View(Generic[G]):
    """A graph in which each query has its own edge hidden, in both directions."""

    graph: G
    hidden: Tensor  # [B, 4] int64: subject, object, relation and inverse; -1 as subject hides none
    is_whole: bool = False  # no query hides anything

    @staticmethod
    def whole(graph: Graph, queries: int) -> View[Graph]:
        return View(graph, torch.full((queries, 4), -1, device=graph.device), is_whole=True)

    @staticmethod
    def without(graph: Graph, triples: Tensor, *, whole_pair: bool = False) -> View[Graph]:
        """Hide each directed triple from its query, or every edge between its two entities."""
        subject, relation, target = triples.unbind(1)
        inverse = invert(relation, graph.relations)
        if whole_pair:
            relation = inverse = torch.full_like(relation, ANY_RELATION)
        return View(graph, torch.stack([subject, target, relation, inverse], 1))

    @staticmethod
    def of(graph: Graph, rows: Tensor, *, whole_pair: bool = False) -> View[Graph]:
        """Each row is a query; or a directed triple, which is then hidden from its query."""
        if rows.shape[1] == 3:
            return View.without(graph, rows, whole_pair=whole_pair)
        return View.whole(graph, len(rows))

    def hides(
        self,
        query: Tensor,
        source: Tensor,
        relation: Tensor,
        target: Tensor,
        owner: Tensor | None = None,
    ) -> Tensor:
        """Whether each query lacks the edge beside it. The arguments broadcast.

        With `owner`, edge i belongs to the query and the source at `owner[i]`.
        """
        subject, answer, forward, backward = self.hidden[query].unbind(-1)
        there, back = source == subject, source == answer
        far = answer.where(there, subject.where(back, -1))
        one, other = forward.where(there, backward), backward.where(back, forward)
        if owner is not None:
            far, one, other = (t.int().index_select(0, owner) for t in (far, one, other))
        anything = (one == ANY_RELATION) & (relation != self.graph.loop)
        return (target == far) & (anything | (relation == one) | (relation == other))

    def at_an_end(self, query: Tensor, entity: Tensor) -> Tensor:
        """Whether an entity is one of the two that may lack edges for its query."""
        subject, answer = (self.hidden[:, end].take(query) for end in (0, 1))
        return (entity == subject) | (entity == answer)

    def edges(self, nodes: Nodes) -> tuple[Tensor, Tensor, Tensor]:
        """The visible edges that leave the nodes, as (source row, relation, target entity)."""
        row, relation, target = self.graph.edges(nodes.entity)
        visible = ~self.hides(nodes.query, nodes.entity, relation, target, row)
        return row[visible], relation[visible], target[visible]

    def numbered(self, nodes: Nodes, number: Tensor) -> Nodes:
        """The nodes as this view's edges name them. See `Links`."""
        return nodes

    @cached_property
    def _at_ends(self: View[Graph]) -> tuple[Tensor, Tensor, Tensor]:
        """For the runs of each subject and object: a cell of a flat [B, 2, R] table, or the one
        after it; the run's visible edges; and its gap."""
        graph, ends, kinds = self.graph, self.hidden[:, :2].flatten(), self.graph.loop + 1
        end, run, valid = graph.runs(ends)
        edge = ends.take(end), graph.run_relation.take(run).long(), ends.take(end ^ 1)
        keys = pack(torch.stack(edge, 1), graph.entities, graph.relations)
        place, exists = locate(graph.keys, keys)
        hidden = exists & self.hides(end // 2, *edge)
        size = graph.run_start.take(run + 1) - graph.run_start.take(run) - hidden.long()
        return (
            (end * kinds + edge[1]).where(valid, len(ends) * kinds),
            size,
            place.where(hidden, NO_GAP),
        )

    @cached_property
    def gaps(self: View[Graph]) -> Tensor:
        """[B, 2, R]: the edge that each query hides in each run of its subject and its object."""
        gaps = self.hidden.new_full((2 * len(self.hidden) * (self.graph.loop + 1) + 1,), NO_GAP)
        if not self.is_whole:
            gaps.scatter_(0, *self._at_ends[::2])
        return gaps[:-1].view(len(self.hidden), 2, -1)

    def runs(self: View[Graph], query: Tensor, entity: Tensor, wanted: Tensor | None) -> Runs:
        """The runs of the entities, or of the wanted ones."""
        graph = self.graph
        owner, run, valid = graph.runs(entity, wanted)
        relation, start = graph.run_relation.take(run).long(), graph.run_start.take(run)
        table = 2 * query + (entity != self.hidden[:, 0].take(query))
        gap = self.gaps.take(table.take(owner) * (graph.loop + 1) + relation)
        gap = gap.where(self.at_an_end(query, entity).take(owner), NO_GAP)
        size = graph.run_start.take(run + 1) - start - (gap != NO_GAP).long()
        return Runs(owner, relation, start, size * valid, gap)

    def counts_at_ends(self: View[Graph]) -> Tensor:
        """[B, 2, R]: the visible edges of each subject and object by relation; last, their sum."""
        kinds, (cells, size, _) = self.graph.loop + 1, self._at_ends
        counts = size.new_zeros(2 * len(self.hidden) * kinds + 1).scatter_(0, cells, size)
        counts = counts[:-1].view(-1, 2, kinds)[:, :, :-1]
        return torch.cat([counts, counts.sum(2, keepdim=True)], 2)


class Links(View[Adjacency]):
    """The edges that one layer follows, as a small graph over the whole batch.

    Its entities are *numbers*: the rows of the nodes that were kept, then those of the new ones.
    A kernel's tables are then as large as the batch's reach, not as the graph.
    """

    def numbered(self, nodes: Nodes, number: Tensor) -> Nodes:
        return Nodes(number.contiguous(), nodes.ptr, nodes.padded)

    @cached_property
    def reversed(self) -> Links:
        """The same edges from their targets' side, each under its inverse relation."""
        graph = self.graph
        edge = torch.arange(len(graph.target), device=graph.device)
        source = torch.searchsorted(graph.ptr[1:], edge, right=True, out_int32=True)
        target, order = graph.target.where(edge < graph.ptr[-1], graph.entities).sort(stable=True)
        everyone = torch.arange(graph.entities + 1, dtype=target.dtype, device=graph.device)
        back = invert(graph.relation, graph.relations).where(
            graph.relation != graph.loop, graph.loop
        )
        edges = torch.searchsorted(target, everyone), back.take(order), source.take(order)
        return Links(Adjacency(graph.entities, graph.relations, *edges), self.hidden, True)

    @classmethod
    def among(cls, kept: Nodes, new: Nodes, relations: int, *edges: Tensor) -> Links:
        """`edges` are the kept rows' offsets, then each edge's relation and its target's number."""
        graph = Adjacency(len(kept) + len(new) + 1, relations, *edges)  # the last is for padding
        return cls(graph, kept.ptr.new_full((kept.queries, 4), -1), True)
