"""The kernel interface, written in plain PyTorch. Every other back end must agree with it."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph import padding
from ..graph.adjacency import Graph, locate, offsets
from ..graph.frontier import Nodes
from ..graph.hiding import Links, Runs, View

Aggregation = Literal["sum", "mean", "max"]
# A walk's mass is a whole number, so that its sums are the same in any order.
WHOLE_MASS = 2**36
CONTINUE = 0.85
FAVOUR = 1024  # the steps in which a walk tells one run's appeal from another's
OCTAVE_BITS = 3  # edges whose masses agree in so many leading bits are ranked alike


class Messages(NamedTuple):
    """What an edge (x, r, y) of query q sends: alpha * (states[x] * scale[r] + shift[r]),
    where alpha = sigmoid(attention . relu(keys[x] + context[q, r]))."""

    states: Tensor  # [M, D]
    keys: Tensor  # [M, A]
    context: Tensor  # [B, R, A]
    attention: Tensor  # [A]
    scale: Tensor  # [R, D], or [B, R, D] if each query has its own
    shift: Tensor  # likewise

    @property
    def per_query(self) -> bool:
        return self.scale.dim() == 3


class Limits(NamedTuple):
    """What one query may do in one layer."""

    edges: int  # the edges that it follows, besides self-loops
    fan_out: int  # of these, the edges of one relation at one node
    shortlist: int  # the new nodes that it considers


NO_LIMITS = Limits(2**31 - 1, 2**31 - 1, 2**31 - 1)


class Walk(NamedTuple):
    """A step of personalised PageRank, which ranks a layer's edges by the mass that they carry.

    A node passes on `CONTINUE` of its mass. Without a guide, its edges take equal shares. With
    one, a run of n edges takes a share in proportion to its attention times sqrt(n).
    """

    mass: Tensor  # [M] int64
    limits: Limits
    guide: Messages | None = None


class Reached(NamedTuple):
    new: Nodes  # sorted by entity
    links: Links  # the edges that were followed to a kept or a new node
    mass: Tensor  # what arrived, by the links' numbers


class Kernels:
    """The specification. It holds an E x D tensor per layer, so it suits only small work."""

    name = "torch"
    # Entities, up to which `expand` and `propagate` on the graph itself are faster than `reach`.
    walks_up_to = 2**17

    def expand(self, view: View, kept: Nodes, active_B: Tensor) -> Nodes:
        """The active queries' neighbours that are not yet kept, sorted by entity.

        It may use a [B, N] table, as `propagate` then may. See `walks_up_to`.
        """
        row, _, target = view.edges(kept)
        reached = active_B.new_zeros(kept.queries, view.graph.entities)
        reached[kept.query[row], target] = True
        reached[kept.query, kept.entity] = False
        return Nodes.marked(reached & active_B[:, None])

    def reach(self, view: View[Graph], kept: Nodes, active_B: Tensor, walk: Walk) -> Reached:
        """Follow the active queries' heaviest edges, and list the new nodes that got most mass.

        Its cost follows the limits, not the graph or its hubs. A run that gets fewer edges than it
        has is thinned evenly. It reads no size back, so the Triton back end uses it as it is.
        """
        graph, old = view.graph, len(kept)
        runs = view.runs(kept.query, kept.entity, active_B.take(kept.query) & kept.real)
        query = kept.query.take(runs.owner)
        each = self._mass_per_edge(runs, query, walk, graph.loop)
        taken = _allot(runs, query, each, walk.limits, graph.loop, kept.queries)
        run, turn, valid = padding.spread(torch.zeros_like(taken), taken)
        edge = runs.start.take(run) + turn * runs.size.take(run) // taken.take(run).clamp(min=1)
        target = graph.target.take(edge + (edge >= runs.gap.take(run))).long()
        query, absent = query.take(run), kept.queries * graph.entities

        number = kept.find(query, target, graph.entities)
        fresh = valid & (number < 0)
        cells = (query * graph.entities + target).where(fresh, absent)
        cells, place = padding.distinct(cells, absent)
        new = Nodes.of_cells(cells, kept.queries, graph.entities)
        slot = torch.arange(len(run), device=run.device)
        number = (old + place).where(fresh, number).where(valid, slot % old)
        mass = each.new_zeros(old + len(new)).index_add_(0, number, each.take(run) * valid)

        merit = mass[None, old:].float()
        new, rows = new.where(self.top(new, merit, walk.limits.shortlist)[0])
        former = torch.cat([kept.row, old + rows])
        renumbered = former.new_full((len(mass) + 1,), -1)
        renumbered.scatter_(0, former, torch.arange(len(former), device=former.device))
        number = renumbered.take(number)
        linked = padding.places(valid & (number >= 0))
        fields = runs.owner.take(run), runs.relation.take(run), number
        source, relation, number = (
            F.pad(field, (0, 1), value=last).take(linked)
            for field, last in zip(fields, (old, 0, 0), strict=True)
        )
        ptr = torch.searchsorted(source, torch.arange(old + 1, device=source.device))
        links = Links.among(kept, new, graph.relations, ptr, relation.int(), number.int())
        return Reached(new, links, F.pad(mass, (0, 1)).take(former))

    def _mass_per_edge(self, runs: Runs, query: Tensor, walk: Walk, loop: int) -> Tensor:
        appeal = runs.size
        if walk.guide:
            alpha = self.attend(walk.guide, query, runs.owner, runs.relation).nan_to_num()
            appeal = (FAVOUR * alpha * appeal.float().sqrt()).long() + (appeal > 0)
        appeal = appeal * (runs.relation != loop)
        total = torch.zeros_like(walk.mass).index_add_(0, runs.owner, appeal).take(runs.owner)
        moving = (walk.mass.double() * CONTINUE).long().take(runs.owner)
        return moving * appeal // (total * runs.size).clamp(min=1)

    def propagate(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor]:
        """Each target's aggregate [M, D] and largest alpha [M]; both are 0 if nothing arrives."""
        x, relation, y = self.links(view, sources, targets)
        alpha_E = self.attend(sent, sources.query[x], x, relation)
        kind = (sources.query[x], relation) if sent.per_query else relation
        message_ED = alpha_E[:, None] * (sent.states[x] * sent.scale[kind] + sent.shift[kind])
        strongest = self.reduce(alpha_E.detach()[:, None], y, len(targets), "max")
        return self.reduce(message_ED, y, len(targets), how), strongest[:, 0]

    def links(self, view: View, sources: Nodes, targets: Nodes) -> tuple[Tensor, Tensor, Tensor]:
        """The visible edges between two sets, as (source row, relation, target row)."""
        x, relation, entity = view.edges(sources)
        y = targets.find(sources.query[x], entity, view.graph.entities)
        return x[y >= 0], relation[y >= 0], y[y >= 0]

    def attend(self, sent: Messages, query: Tensor, x: Tensor, relation: Tensor) -> Tensor:
        inner_EA = F.relu(sent.keys[x] + sent.context[query, relation])
        return torch.sigmoid((inner_EA * sent.attention).sum(1))

    def reduce(self, values: Tensor, index: Tensor, size: int, how: Aggregation) -> Tensor:
        """Reduce rows by index. Equal maxima share the gradient; an empty segment gives 0."""
        empty = (torch.bincount(index, minlength=size) == 0)[:, None]
        start = values.new_full((size, values.shape[1]), -torch.inf if how == "max" else 0)
        spread = index[:, None].expand_as(values)
        name = "amax" if how == "max" else how
        reduced = start.scatter_reduce(0, spread, values, name, include_self=False)
        return reduced.masked_fill(empty, 0)

    def pair_dots(self, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """left[rows[k]] . right[columns[k]] for each k; 0 where the column is negative."""
        return (left[rows] * right[columns.clamp(min=0)]).sum(1) * (columns >= 0)

    def locate(
        self, ascending: Tensor, ptr: Tensor, segment: Tensor, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`adjacency.locate`, given the segment of `ptr` in which each value would lie."""
        return locate(ascending, wanted)

    def top(self, nodes: Nodes, values_XM: Tensor, k: int) -> Tensor:
        """For each of X rankings, mark each query's k largest rows. Ties go to the earlier row."""
        by_value = values_XM.argsort(dim=1, descending=True, stable=True)
        order = by_value.gather(1, nodes.query[by_value].argsort(dim=1, stable=True))
        place = torch.arange(len(nodes), device=order.device) - nodes.ptr[nodes.query]
        chosen = torch.zeros_like(values_XM, dtype=torch.bool)
        return chosen.scatter_(1, order, (place < k).expand_as(order))


def _allot(
    runs: Runs, query: Tensor, each: Tensor, limits: Limits, loop: int, queries: int
) -> Tensor:
    """How many of each run's edges are followed. The heaviest go first, then the earlier rows'."""
    moves, grades = runs.relation != loop, 2 ** (8 + OCTAVE_BITS)
    grade = each.float().view(torch.int32) >> (23 - OCTAVE_BITS)
    key, order = (query * grades + (grades - 1 - grade)).sort(stable=True)
    wanted = (runs.size.clamp(max=limits.fan_out) * moves).take(order)
    before = offsets(wanted)
    first = torch.searchsorted(key, torch.arange(queries, device=key.device) * grades)
    spent = before[:-1] - before.take(first).take(key // grades)
    taken = (limits.edges - spent).clamp(min=0).minimum(wanted)
    return torch.empty_like(taken).scatter_(0, order, taken).where(moves, runs.size)
