"""The Numba back end: allocates each kernel's outputs and scratch space, and launches it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from kgrctl.graph.profiles import ProfileIndex
from kgrctl.kernels import Nodes
from kgrctl.kernels.cpu.launch import Arguments, threads
from kgrctl.kernels.cpu.tiles import TILE
from kgrctl.kernels.fused import Differentiable

from ..fused import FusedNodeKernels
from ..spec import Summary, Update
from . import profiles, readout, updates


class NumbaNodeKernels(FusedNodeKernels):
    def profile_sums(
        self,
        index: ProfileIndex,
        profile: Tensor,
        weights_RX: Tensor,
        table: Tensor | None = None,
        counted: bool = True,
    ) -> Tensor:
        entries = index.row_ptr, index.cells, index.counts, index.kinds, len(index)
        rows = profile, torch.zeros_like(profile) if table is None else table, len(profile)
        given = *entries, *rows, profiles.LOGS, len(profiles.LOGS), counted, len(weights_RX)

        def ahead(weights: Tensor) -> list[Tensor]:
            profiles.sums(
                *given, weights, out := torch.empty(len(profile), weights.shape[1]), False
            )
            return [out]

        def back(inputs: list[Tensor], _: object, grads: list[Tensor]) -> list[Tensor]:
            profiles.sums(*given, found := _per_thread(inputs[0]), grads[0], True)
            return [found.sum(0)]

        return Differentiable.apply(ahead, back, 1, False, weights_RX)[0]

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


def _per_thread(like: Tensor) -> Tensor:
    return torch.zeros(threads(), *like.shape)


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
