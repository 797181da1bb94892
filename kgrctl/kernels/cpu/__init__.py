"""The Numba back end: allocates each kernel's outputs and scratch space, and launches it."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Sequence

import torch
from torch import Tensor

from ...graph.adjacency import offsets
from ...graph.frontier import Nodes, View
from ..fused import FusedKernels, blank_gradients, summed_gradients
from ..spec import Aggregation, Messages, Summary, Update
from . import dots, edges, readout, updates
from .launch import threads
from .tiles import TILE

Arguments = tuple[Tensor | int, ...]


class NumbaKernels(FusedKernels):
    name = "numba"

    def expand(self, view: View, kept: Nodes, active_B: Tensor) -> Nodes:
        words = -(-view.graph.entities // 64)
        bits = torch.zeros(kept.queries, words, dtype=torch.int64)
        counts = torch.zeros(kept.queries, dtype=torch.int64)
        edges.mark(*_leaving(view, kept), active_B.contiguous(), bits, words, counts)
        new = Nodes(torch.empty(int(counts.sum()), dtype=torch.int64), offsets(counts))
        edges.list_marked(new.queries, new.ptr, new.entity, bits, words)
        return new

    def send(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor, Tensor]:
        out = torch.empty(len(targets), sent.states.shape[1])
        strongest, count = torch.empty(len(targets)), torch.empty(len(targets))
        ties = torch.zeros_like(out) if how == "max" else out
        outputs = out, strongest, count, ties
        edges.send(*_between(view, sources, targets, sent), how == "max", *outputs)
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
        edges.send_back(*_between(view, sources, targets, sent), *maxima, grad, *found)
        return summed_gradients(sent, found)

    def gru_pass(self, update: Update, activation: int, grad: Tensor | None) -> Sequence[Tensor]:
        arguments, results = _update(update, grad)
        updates.gru(*arguments, activation)
        return [*results[:2], *(partial.sum(0) for partial in results[2:])]

    def residual_pass(
        self, update: Update, features: Tensor, feature_row: Tensor, grad: Tensor | None
    ) -> Sequence[Tensor]:
        arguments, results = _update(update, grad)
        d_features = features if grad is None else _per_thread(features)
        scalars = torch.empty(2 * TILE * threads())
        updates.residual(
            *arguments, features, feature_row.contiguous(), len(features), d_features, scalars
        )
        if grad is None:
            return results
        return [d_features.sum(0), *results[:2], *(partial.sum(0) for partial in results[2:])]

    def read(self, nodes: Nodes, *inputs: Tensor) -> Summary:
        states, key, score, toward = inputs
        rows, pooled = len(nodes), (nodes.queries, states.shape[1])
        shapes = (rows, len(key)), (rows,), pooled, pooled, (rows,)
        summary = Summary(*(torch.empty(shape) for shape in shapes))
        given = nodes.queries, nodes.ptr, states, key, len(key), score[None], toward
        readout.read(*given, summary.keys.view(-1), *summary[1:])
        return summary

    def read_back(
        self, nodes: Nodes, *inputs: Tensor, grads: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        states, key, score = inputs
        outputs = torch.empty_like(states), torch.zeros(threads(), len(key) + 1, len(score))
        given = nodes.queries, nodes.ptr, states, key, len(key), score[None]
        readout.read_back(*given, grads[0].view(-1), *grads[1:], *outputs)
        return outputs[0], outputs[1].sum(0)

    def dots_pass(self, *tensors: Tensor, backward: bool) -> None:
        if backward:
            dots.dots_back(*tensors, len(tensors[2]))
        else:
            dots.dots(*tensors[:5], len(tensors[2]))

    def select(self, nodes: Nodes, ordered_XM: Tensor, k: int, chosen_XM: Tensor) -> None:
        readout.select(nodes.queries, nodes.ptr, ordered_XM, len(ordered_XM), k, chosen_XM)


def _per_thread(like: Tensor) -> Tensor:
    return torch.zeros(threads(), *like.shape)


def _leaving(view: View, nodes: Nodes) -> Arguments:
    graph = view.graph
    adjacency = graph.ptr, graph.relation, graph.target, graph.loop
    return *adjacency, view.hidden, nodes.queries, nodes.ptr, nodes.entity


def _between(view: View, sources: Nodes, targets: Nodes, sent: Messages) -> Arguments:
    slots = torch.full((threads(), view.graph.entities), -1, dtype=torch.int32)
    sent = sent._replace(attention=sent.attention[None])
    tables = *sent, (view.graph.loop + 1) * sent.per_query, slots, slots.shape[1]
    return *_leaving(view, sources), targets.ptr, targets.entity, *tables


def _update(update: Update, grad: Tensor | None) -> tuple[Arguments, list[Tensor]]:
    """The arguments that both update kernels start with, and the tensors they fill."""
    aggregate, previous, matrices, vectors = update[:4]
    scratch = torch.empty(threads() * updates.SCRATCH, aggregate.shape[1])
    given = *update[:-1], len(aggregate), len(previous), len(update.dropout), scratch
    if grad is None:
        out = torch.empty_like(aggregate)
        return (*given, False, out, *[scratch] * 5), [out]
    grads = [torch.empty_like(aggregate), torch.zeros_like(previous)]
    grads += [_per_thread(matrices), _per_thread(vectors)]
    return (*given, True, grad, matrices.mT.contiguous(), *grads), grads


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. Mapping fresh pages for each costs more than the kernels."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)
