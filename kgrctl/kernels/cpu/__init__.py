"""The Numba back end: allocates each kernel's outputs and scratch space, and launches it."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ...graph.adjacency import Graph, offsets
from ...graph.frontier import Nodes
from ...graph.hiding import View
from ..fused import FusedKernels, blank_gradients, summed_gradients
from ..spec import Aggregation, Messages, Reached, Walk
from . import dots, edges, reach, search, top
from .launch import Arguments, threads
from .marks import borrowed


class NumbaKernels(FusedKernels):
    name, walks_up_to = "numba", 2**31

    def expand(self, view: View, kept: Nodes, active_B: Tensor) -> Nodes:
        """Each query has a bit for each entity, and one more for each word of those."""
        groups = -(-view.graph.entities // 64**2)
        counts = torch.zeros(kept.queries, dtype=torch.int64)
        with borrowed(kept.queries * groups * 65, torch.int64, 0) as bits:
            edges.mark(*_leaving(view, kept), active_B.contiguous(), bits, groups, counts)
            new = Nodes(torch.empty(int(counts.sum()), dtype=torch.int64), offsets(counts))
            edges.list_marked(new.queries, new.ptr, new.entity, bits, groups)
        return new

    def reach(self, view: View[Graph], kept: Nodes, active_B: Tensor, walk: Walk) -> Reached:
        return reach.reach(view, kept, active_B.contiguous(), walk)

    def send(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor, Tensor]:
        out = torch.empty(len(targets), sent.states.shape[1])
        strongest, count = torch.empty(len(targets)), torch.empty(len(targets))
        ties = torch.zeros_like(out) if how == "max" else out
        outputs = out, strongest, count, ties
        with _between(view, sources, targets, sent) as given:
            edges.send(*given, how == "max", *outputs)
        return out, strongest, ties if how == "max" else count[:, None]

    def send_back(
        self,
        view: View,
        sources: Nodes,
        targets: Nodes,
        sent: Messages,
        grad: Tensor,
        peak: Tensor | None,
    ) -> Messages:
        found = blank_gradients(sent, threads())
        maxima = (False, grad) if peak is None else (True, peak)
        with _between(view, sources, targets, sent) as given:
            edges.send_back(*given, *maxima, grad, *found)
        return summed_gradients(sent, found)

    def dots_pass(self, *tensors: Tensor, backward: bool) -> None:
        if backward:
            dots.dots_back(*tensors, len(tensors[2]))
        else:
            dots.dots(*tensors[:5], len(tensors[2]))

    def locate(
        self, ascending: Tensor, ptr: Tensor, segment: Tensor, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        place = torch.empty(wanted.shape, dtype=torch.int64)
        found = torch.empty_like(place, dtype=torch.bool)
        search.search(
            ascending, ptr, segment.contiguous(), wanted.contiguous(), place.numel(), place, found
        )
        return place, found

    def select(self, nodes: Nodes, ordered_XM: Tensor, k: int, chosen_XM: Tensor) -> None:
        top.select(nodes.queries, nodes.ptr, ordered_XM, len(ordered_XM), k, chosen_XM)


def _leaving(view: View, nodes: Nodes) -> Arguments:
    graph = view.graph
    adjacency = graph.ptr, graph.relation, graph.target, graph.loop
    return *adjacency, view.hidden, nodes.queries, nodes.ptr, nodes.entity


@contextmanager
def _between(view: View, sources: Nodes, targets: Nodes, sent: Messages) -> Iterator[Arguments]:
    sent, entities = sent._replace(attention=sent.attention[None]), view.graph.entities
    with borrowed(threads() * entities, torch.int32, -1) as slots:
        tables = *sent, (view.graph.loop + 1) * sent.per_query, slots, entities
        yield *_leaving(view, sources), targets.ptr, targets.entity, *tables


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. Mapping fresh pages for each costs more than the kernels."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)
