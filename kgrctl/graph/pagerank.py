"""Each subject's neighbourhood by personalised PageRank (PPR), from the lists that `ppr` stores."""

from __future__ import annotations

import warnings

import h5py
import torch
from torch import Tensor

from ..kernels import Kernels, Nodes
from ..store import Artifact
from .adjacency import Graph, offsets

LISTS = "ppr.h5"
CONTINUE = 0.85
EXTEND, FROM_SCRATCH = 4, 8  # steps of power iteration, with and without a stored list


def transitions(graph: Graph) -> Tensor:
    """CSR [N, N], whose product with a column of masses moves each along its entity's edges.

    Self-loops take no part, except that an isolated entity keeps its mass.
    """
    degree = graph.ptr.diff() - 1
    source, relation, target = graph.edges(torch.arange(graph.entities, device=graph.device))
    real = (relation != graph.loop) | (degree[source] == 0)
    pairs, parallel = torch.unique(source[real] * graph.entities + target[real], return_counts=True)
    receiver, sender = pairs // graph.entities, pairs % graph.entities
    ptr = offsets(torch.bincount(receiver, minlength=graph.entities))
    with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta"
        weights = parallel / degree[sender].clamp(min=1)
        return torch.sparse_csr_tensor(ptr, sender, weights, (graph.entities,) * 2)


def iterate(moves: Tensor, subject: Tensor, mass_NB: Tensor, steps: int) -> Tensor:
    """Steps of (25): pi = alpha * pi P + (1 - alpha) * v."""
    column = torch.arange(len(subject), device=subject.device)
    for _ in range(steps):
        mass_NB = (moves @ mass_NB).mul_(CONTINUE)
        mass_NB[subject, column] += 1 - CONTINUE
    return mass_NB


class Subgraphs:
    """A stored list holds a few hundred entities. A few steps extend it to a whole vector."""

    def __init__(self, graph: Graph, kernels: Kernels, lists: h5py.File | None, size: int) -> None:
        self.graph, self.kernels, self.lists, self.size = graph, kernels, lists, size
        self.moves = transitions(graph)

    @classmethod
    def open(cls, ppr: Artifact, graph: Graph, kernels: Kernels, *, same_graph: bool) -> Subgraphs:
        """On another graph the lists do not apply, and only the subgraphs' share is used."""
        lists = h5py.File(ppr.path / LISTS, "r", locking=False) if same_graph else None
        return cls(graph, kernels, lists, max(1, round(ppr.results["share"] * graph.entities)))

    def masses(self, subject: Tensor) -> Tensor:
        """[B, N]."""
        start = torch.zeros(len(subject), self.graph.entities, device=subject.device)
        if self.lists is None:
            start.scatter_(1, subject[:, None], 1)
        else:
            rows, back = torch.unique(subject.cpu(), return_inverse=True)
            entity, score = (
                torch.from_numpy(self.lists[name][rows.numpy()])[back].to(subject.device)
                for name in ("entity", "score")
            )
            start.scatter_add_(1, entity.long(), score)
        steps = FROM_SCRATCH if self.lists is None else EXTEND
        return iterate(self.moves, subject, start.T.contiguous(), steps).T.contiguous()

    def __call__(self, subject: Tensor) -> Tensor:
        """[B, N]: which entities are in each subject's subgraph."""
        masses = self.masses(subject)
        ptr = torch.arange(len(subject) + 1, device=subject.device) * self.graph.entities
        every = Nodes(subject[:1].expand(masses.numel()), ptr)  # only its row counts are read
        return self.kernels.top(every, masses.view(1, -1), self.size).view_as(masses)
