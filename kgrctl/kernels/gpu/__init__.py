"""The Triton back end: plans each kernel's work, allocates its outputs and launches it."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import torch
import triton
from torch import Tensor

from ...graph.adjacency import Adjacency, Graph
from ...graph.frontier import SPARE, Nodes
from ...graph.hiding import Links, View
from ..fused import FusedKernels, blank_gradients, summed_gradients
from ..spec import Aggregation, Messages
from . import dots, edges, top
from .shapes import block_shape, block_width, halved, widths

DENSE = 16  # the mean degree from which a graph counts as dense
# For a sparse and a dense graph: the degree above which a row gets a program to itself, and the
# edges looked at in a round.
HUB_DEGREE, LOOK = (32, 64), {"send": (2, 4), "send_back": (2, 8)}
# For each kernel at width 64: rows in a block, and warps. They were timed on an H100.
SHAPES = {"mark": (32, 2), "send": (32, 1), "send_back": (8, 1)}


class TritonKernels(FusedKernels):
    name = "triton"

    def __init__(self) -> None:
        self._plans: WeakKeyDictionary[Nodes, tuple[Tensor, Tensor]] = WeakKeyDictionary()
        self._places: WeakKeyDictionary[Adjacency, Tensor] = WeakKeyDictionary()

    def expand(self, view: View, kept: Nodes, active_B: Tensor) -> Nodes:
        entities = view.graph.entities
        marks = active_B.new_zeros(kept.queries * entities + SPARE, dtype=torch.int8)
        self._walk(edges.mark, view, kept, active_B.view(torch.int8), marks)
        marks.scatter_(0, kept.cells(entities), 0)
        return Nodes.marked(marks[:-SPARE].view(torch.bool).view(-1, entities))

    def send(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, sizes = len(targets), widths(sent.states, sent.keys)
        shapes = (rows, sizes["D"]), (rows,), (rows, sizes["D"] if how == "max" else 1)
        out, strongest, shares = (sent.states.new_empty(shape) for shape in shapes)
        if not len(sources):  # the kernel reads the first row in any case
            return out.zero_(), strongest.zero_(), shares.zero_()
        given = _table(view, sources), *_gathered(view, sent), out, strongest, shares
        view = view.reversed if isinstance(view, Links) else view  # it pulls
        self._walk(edges.send, view, targets, *given, MAX=how == "max", OWN=sent.per_query, **sizes)
        return out, strongest, shares

    def send_back(
        self,
        view: View,
        sources: Nodes,
        targets: Nodes,
        sent: Messages,
        grad: Tensor,
        peak: Tensor | None,
    ) -> Messages:
        found = blank_gradients(sent, edges.COPIES.value)
        grad = halved(grad) if _dense(view.graph) else grad
        table = _table(view, targets)
        given = table, *_gathered(view, sent), grad if peak is None else peak, grad
        sizes = widths(sent.states, sent.keys)
        sizes |= {
            "OWN": sent.per_query,
            "MAX": peak is not None,
            "SCALED": sent.scale.requires_grad,
        }
        self._walk(edges.send_back, view, sources, *given, *found, **sizes)
        return summed_gradients(sent, found)

    def dots_pass(self, *tensors: Tensor, backward: bool) -> None:
        width, pairs = tensors[0].shape[1], len(tensors[2])
        grid = (max(1, triton.cdiv(pairs, dots.BLOCK.value)),)
        dots.dots[grid](*tensors, pairs, backward, width, block_width(width))

    def select(self, nodes: Nodes, ordered_XM: Tensor, k: int, chosen_XM: Tensor) -> None:
        grid = nodes.queries, len(ordered_XM)
        top.select[grid](nodes.ptr, ordered_XM, len(nodes), k, chosen_XM)

    def _walk(self, kernel: Any, view: View, nodes: Nodes, *args: Tensor, **sizes: int) -> None:
        """Run an edge kernel over the nodes' edges."""
        if not (rows := len(nodes)):
            return
        graph, (slots, warps) = (
            view.graph,
            block_shape(SHAPES[kernel.__name__], sizes.get("WIDE", 0)),
        )
        stride = 0 if isinstance(view, Links) else graph.entities
        adjacency = graph.ptr, graph.relation, graph.target, graph.loop, view.hidden, stride
        where = *self._plan(graph, nodes), nodes.ptr[-1:], nodes.query, nodes.entity
        if kernel.__name__ in LOOK:
            sizes["LOOK"] = LOOK[kernel.__name__][_dense(graph)]
        grid = (min(rows, rows // slots + 4096),)
        # With fused multiply-adds, threads that share a sum round it differently, and then race to
        # store it.
        sizes |= {"SLOTS": slots, "num_warps": warps, "enable_fp_fusion": False}
        kernel[grid](*where, *adjacency, *args, **sizes)

    def _plan(self, graph: Adjacency, nodes: Nodes) -> tuple[Tensor, Tensor]:
        """The rows in working order, and the number of hubs, which come first.

        The others go query by query, so that their neighbours' states stay in the cache, and then
        by degree, so that a block's rows finish together. A 16-bit key sorts in two passes.
        """
        hub = HUB_DEGREE[_dense(graph)]
        if graph not in self._places:
            degree = graph.ptr.diff()
            self._places[graph] = (hub - degree).where(degree <= hub, -(2**15)).short()
        if nodes not in self._plans:
            place = self._places[graph].index_select(0, nodes.entity)
            key = place.add_(nodes.query.short() & (2**15 // hub - 1), alpha=hub)
            if nodes.padded:
                key.masked_fill_(~nodes.real, 2**15 - 1)
            self._plans[nodes] = key.argsort(stable=True), (key < 0).sum()
        return self._plans[nodes]


def _gathered(view: View, sent: Messages) -> Messages:
    """On a dense graph a row is read so often that it pays to halve it first."""
    if not _dense(view.graph):
        return sent
    return sent._replace(
        states=halved(sent.states), scale=halved(sent.scale), shift=halved(sent.shift)
    )


def _table(view: View, nodes: Nodes) -> Tensor:
    """The row of each of the nodes, or -1. Links number all queries' nodes apart, in one table."""
    if not isinstance(view, Links):
        return nodes.table(view.graph.entities)
    return Nodes(nodes.entity, nodes.ptr[:: nodes.queries], nodes.padded).table(view.graph.entities)


def _dense(graph: Adjacency) -> bool:
    return isinstance(graph, Graph) and len(graph.target) >= DENSE * graph.entities
