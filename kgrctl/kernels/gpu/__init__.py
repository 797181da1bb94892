"""The Triton back end: plans each kernel's work, allocates its outputs and launches it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
import triton
from torch import Tensor

from ...graph.adjacency import Graph
from ...graph.frontier import SPARE, Nodes, View
from ..fused import FusedKernels, blank_gradients, summed_gradients
from ..spec import Aggregation, Messages, Summary, Update
from . import dots, edges, readout, updates

DENSE = 16  # the mean degree from which a graph counts as dense
# For a sparse and a dense graph: the degree above which a row gets a program to itself, and the
# edges looked at in a round.
HUB_DEGREE, LOOK = (32, 64), {"send": (2, 4), "send_back": (2, 8)}
OUTER_PARTS = 128
# For each kernel at width 64: rows in a block, and warps. They were timed on an H100.
SHAPES = {
    "mark": (32, 2),
    "send": (32, 1),
    "send_back": (8, 1),
    "gru": (64, 4),
    "gru_back": (32, 4),
    "residual": (64, 4),
    "residual_back": (32, 4),
}


class TritonKernels(FusedKernels):
    name = "triton"

    def __init__(self) -> None:
        self._plans: WeakKeyDictionary[Nodes, tuple[Tensor, Tensor]] = WeakKeyDictionary()
        self._places: WeakKeyDictionary[Graph, Tensor] = WeakKeyDictionary()
        self._factors: dict[tuple[Any, torch.device], Tensor] = {}

    def expand(self, view: View, kept: Nodes, active_B: Tensor) -> Nodes:
        entities = view.graph.entities
        marks = active_B.new_zeros(kept.queries * entities + SPARE, dtype=torch.int8)
        self._walk(edges.mark, view, kept, active_B.view(torch.int8), marks)
        marks.scatter_(0, kept.cells(entities), 0)
        return Nodes.marked(marks[:-SPARE].view(torch.bool).view(-1, entities))

    def send(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, sizes = len(targets), _sizes(sent.states, sent.keys)
        shapes = (rows, sizes["D"]), (rows,), (rows, sizes["D"] if how == "max" else 1)
        out, strongest, shares = (sent.states.new_empty(shape) for shape in shapes)
        if not len(sources):  # the kernel reads the first row in any case
            return out.zero_(), strongest.zero_(), shares.zero_()
        given = sources.table(view.graph.entities), *_gathered(view, sent), out, strongest, shares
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
        grad = _half(grad) if _dense(view.graph) else grad
        table = targets.table(view.graph.entities)
        given = table, *_gathered(view, sent), grad if peak is None else peak, grad
        sizes = _sizes(sent.states, sent.keys)
        sizes |= {
            "OWN": sent.per_query,
            "MAX": peak is not None,
            "SCALED": sent.scale.requires_grad,
        }
        self._walk(edges.send_back, view, sources, *given, *found, **sizes)
        return summed_gradients(sent, found)

    def gru_pass(self, update: Update, activation: int, grad: Tensor | None) -> Sequence[Tensor]:
        return self._update(updates.gru, updates.GRU_FACTORS, update, grad, activation)

    def residual_pass(
        self, update: Update, features: Tensor, feature_row: Tensor, grad: Tensor | None
    ) -> Sequence[Tensor]:
        d_features = features if grad is None else torch.zeros_like(features)
        extra = features, feature_row.contiguous(), d_features
        results = self._update(updates.residual, updates.RESIDUAL_FACTORS, update, grad, *extra)
        return results if grad is None else [d_features, *results]

    def read(self, nodes: Nodes, *inputs: Tensor) -> Summary:
        states, key = inputs[:2]
        rows, grid = len(nodes), (nodes.queries, readout.SPLIT.value)
        pooled = *grid, states.shape[1]
        shapes = (rows, len(key)), (rows,), pooled, pooled, (rows,)
        found = Summary(*(states.new_empty(shape) for shape in shapes))
        width = states.shape[1]
        readout.read[grid](nodes.ptr, *inputs, *found, len(key), width, _padded(width))
        return found._replace(total=found.total.sum(1), squares=found.squares.sum(1))

    def read_back(
        self, nodes: Nodes, *inputs: Tensor, grads: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        states, key, score = inputs
        weights, grid = torch.cat([key, score[None]]), (nodes.queries, readout.SPLIT.value)
        outputs = torch.empty_like(states), weights.new_empty(*grid, *weights.shape)
        sizes = _sizes(states, grads[0]) | {"NARROW": _padded(len(weights))}
        readout.read_back[grid](nodes.ptr, states, weights, *grads, *outputs, **sizes)
        return outputs[0], outputs[1].sum((0, 1))

    def dots_pass(self, *tensors: Tensor, backward: bool) -> None:
        width, pairs = tensors[0].shape[1], len(tensors[2])
        grid = (max(1, triton.cdiv(pairs, dots.BLOCK.value)),)
        dots.dots[grid](*tensors, pairs, backward, width, _padded(width))

    def select(self, nodes: Nodes, ordered_XM: Tensor, k: int, chosen_XM: Tensor) -> None:
        grid = nodes.queries, len(ordered_XM)
        readout.select[grid](nodes.ptr, ordered_XM, len(nodes), k, chosen_XM)

    def _walk(self, kernel: Any, view: View, nodes: Nodes, *args: Tensor, **sizes: int) -> None:
        """Run an edge kernel over the nodes' edges."""
        if not (rows := len(nodes)):
            return
        graph, (slots, warps) = view.graph, _shape(kernel.__name__, sizes.get("WIDE", 0))
        adjacency = graph.ptr, graph.relation, graph.target, graph.loop, view.hidden, graph.entities
        where = *self._plan(graph, nodes), nodes.ptr[-1:], nodes.query, nodes.entity
        if kernel.__name__ in LOOK:
            sizes["LOOK"] = LOOK[kernel.__name__][_dense(graph)]
        grid = (min(rows, rows // slots + 4096),)
        # With fused multiply-adds, threads that share a sum round it differently, and then race to
        # store it.
        sizes |= {"SLOTS": slots, "num_warps": warps, "enable_fp_fusion": False}
        kernel[grid](*where, *adjacency, *args, **sizes)

    def _plan(self, graph: Graph, nodes: Nodes) -> tuple[Tensor, Tensor]:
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

    def _update(
        self,
        kernel: Any,
        factors: list[tuple[int, int]],
        update: Update,
        grad: Tensor | None,
        *extra: Tensor | int,
    ) -> list[Tensor]:
        aggregate, previous, matrices, vectors = update[:4]
        rows, width = aggregate.shape
        sizes = width, _padded(width)
        block, warps = _shape(kernel.__name__ + "_back" * (grad is not None), sizes[1])
        blocks = max(1, triton.cdiv(rows, block))
        matrices = _half(matrices)
        given = *update._replace(matrices=matrices), rows, len(previous), len(update.dropout)
        if grad is None:
            out = torch.empty_like(aggregate)
            kernel[(blocks,)](*given, *[out] * 6, *extra, False, block, *sizes, num_warps=warps)
            return [out]
        grads = [torch.empty_like(aggregate), torch.zeros_like(previous)]
        saved = matrices.new_empty(1 + max(map(max, factors)), rows, width)
        d_vectors = grad.new_zeros(blocks, *vectors.shape)
        outputs = grad, matrices.mT.contiguous(), *grads, saved, d_vectors
        kernel[(blocks,)](*given, *outputs, *extra, True, block, *sizes, num_warps=warps)
        if (kernel, grad.device) not in self._factors:
            self._factors[kernel, grad.device] = torch.tensor(factors, device=grad.device)
        grid = len(factors), min(blocks, OUTER_PARTS)
        partial = grad.new_empty(*grid, width, width)
        updates.outer[grid](
            saved,
            self._factors[kernel, grad.device],
            update.real,
            rows,
            partial,
            *sizes,
            num_stages=3,
        )
        return [*grads, partial.sum(1), d_vectors.sum(0)]


def _half(tensor: Tensor) -> Tensor:
    """The interpreter, which runs on the CPU, has no bfloat16."""
    return tensor.bfloat16() if tensor.is_cuda else tensor


def _gathered(view: View, sent: Messages) -> Messages:
    """On a dense graph a row is read so often that it pays to halve it first."""
    if not _dense(view.graph):
        return sent
    return sent._replace(
        states=_half(sent.states), scale=_half(sent.scale), shift=_half(sent.shift)
    )


def _dense(graph: Graph) -> bool:
    return len(graph.target) >= DENSE * graph.entities


def _shape(kernel: str, wide: int) -> tuple[int, int]:
    """Wider rows get more warps, or they would spill out of registers."""
    rows, warps = SHAPES[kernel]
    return rows, min(8, warps * max(1, wide // 64))


def _padded(width: int) -> int:
    """The block width that `tl.dot` accepts."""
    return max(16, triton.next_power_of_2(width))


def _sizes(states: Tensor, keys: Tensor) -> dict[str, int]:
    narrow, wide = keys.shape[1], states.shape[1]
    return {"A": narrow, "NARROW": triton.next_power_of_2(narrow), "D": wide, "WIDE": _padded(wide)}
