"""Grow each query's nodes, layer by layer, at a cost that follows what the query reaches."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.adjacency import Graph
from ..graph.frontier import Nodes
from ..graph.hiding import View
from .spec import CONTINUE, NO_LIMITS, WHOLE_MASS, Kernels, Limits, Messages, Walk

PAGERANK_ROUNDS = 8


@dataclass(frozen=True)
class Frontier:
    """The nodes that a layer starts from, those that it may add, and the edges among them all."""

    edges: View
    kept: Nodes
    new: Nodes
    number: Tensor  # of each new node, as `edges` knows it
    arrived: Tensor | None  # PageRank mass by number, if the edges were ranked

    @classmethod
    @torch.no_grad()
    def beyond(
        cls,
        kernels: Kernels,
        view: View[Graph],
        kept: Nodes,
        active_B: Tensor,
        mass: Tensor | None,
        limits: Limits | None,
        guide: Messages | None = None,
    ) -> Frontier:
        """`mass` is that of the kept nodes, or None if they are just the subjects."""
        if limits is None and view.graph.entities <= kernels.walks_up_to:
            new = kernels.expand(view, kept, active_B)
            return cls(view, kept, new, len(kept) + new.row, None)
        mass = torch.full_like(kept.entity, WHOLE_MASS) if mass is None else mass
        walk = Walk(mass, limits, guide) if limits else Walk(mass, NO_LIMITS)
        new, links, arrived = kernels.reach(view, kept, active_B, walk)
        restart = active_B * round(
            (1 - CONTINUE) * WHOLE_MASS
        )  # a subject is its query's first row
        arrived.index_add_(0, kept.ptr[:-1].clamp(max=len(kept) - 1), restart)
        return cls(links, kept, new, len(kept) + new.row, arrived)

    @property
    def sources(self) -> Nodes:
        """The kept nodes, for `Kernels.propagate`."""
        return self.edges.numbered(self.kept, self.kept.row)

    def where(self, mask: Tensor) -> tuple[Frontier, Tensor]:
        """The frontier with only some of its new nodes, and their rows, as from `Nodes.where`."""
        new, rows = self.new.where(mask)
        number = F.pad(self.number, (0, 1), value=len(self.kept)).take(rows)
        return replace(self, new=new, number=number), rows

    def joined(self, active_B: Tensor) -> tuple[Nodes, Tensor, Tensor]:
        """The kept and the new nodes, with their origins (see `Nodes.extend`) and their numbers."""
        nodes, origin = self.kept.extend(self.new, active_B)
        if self.arrived is None:  # the graph's own edges need no numbers
            return nodes, origin, origin
        return nodes, origin, torch.cat([self.kept.row, self.number]).take(origin)

    def mass(self, number: Tensor) -> Tensor | None:
        return None if self.arrived is None else self.arrived.take(number)


def personalised_pagerank(
    kernels: Kernels,
    view: View[Graph],
    subject: Tensor,
    size: int,
    edges: int,
    rounds: int = PAGERANK_ROUNDS,
) -> tuple[Nodes, Tensor]:
    """Each subject's `size` top entities by PageRank, itself first, and their scores.

    It is power iteration on those entities alone: a round follows their heaviest `edges`.
    """
    nodes, mass = Nodes.one_each(subject), None
    active = torch.ones_like(subject, dtype=torch.bool)
    for _ in range(rounds):
        frontier = Frontier.beyond(kernels, view, nodes, active, mass, Limits(edges, edges, size))
        nodes, _, number = frontier.joined(active)
        mass = frontier.mass(number)
        assert mass is not None
        merit = mass.float().masked_fill_(nodes.place == 0, torch.inf)
        nodes, rows = nodes.where(kernels.top(nodes, merit[None], size)[0])
        mass = F.pad(mass, (0, 1)).take(rows)
    assert mass is not None
    return nodes, mass / WHOLE_MASS
