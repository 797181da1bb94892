"""What a walker may do at each entity: stay, or follow one of its best edges."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph

from ..ragged import Lists

DAMPING, ITERATIONS = 0.85, 40


def pagerank(source: Tensor, target: Tensor, entities: int) -> Tensor:
    """Unnormalised. It is summed on the CPU, so that a graph's actions are the same anywhere."""
    source, target = source.cpu(), target.cpu()
    degree = torch.bincount(source, minlength=entities).clamp(min=1)
    rank = torch.ones(entities, dtype=torch.float64)
    for _ in range(ITERATIONS):
        shares = (DAMPING * rank / degree)[source]
        rank = torch.full_like(rank, 1 - DAMPING).index_add_(0, target, shares)
    return rank


class Actions:
    """Each entity's list starts with staying, whose relation is the graph's self-loop."""

    def __init__(self, graph: Graph, bandwidth: int) -> None:
        source, relation, target = graph.edges(torch.arange(graph.entities, device=graph.device))
        moves = relation != graph.loop
        merit = pagerank(source[moves], target[moves], graph.entities).to(graph.device)[target]
        order = merit.where(moves, torch.inf).argsort(descending=True, stable=True)
        order = order[source[order].argsort(stable=True)]
        place = torch.arange(len(order), device=graph.device) - graph.ptr[source]
        order = order[place <= bandwidth]
        self.relation, self.target = relation[order], target[order]
        self.lists = Lists(graph.ptr.diff().clamp(max=bandwidth + 1))
