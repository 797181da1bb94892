"""The Triton back end: allocates each kernel's outputs, and launches it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from kgrctl.kernels import Nodes
from kgrctl.kernels.gpu.shapes import block_shape, block_width, halved, widths

from ..fused import FusedNodeKernels
from ..spec import Summary, Update
from . import readout, updates

OUTER_PARTS = 128
# For each kernel at width 64: rows in a block, and warps. They were timed on an H100.
SHAPES = {"gru": (64, 4), "gru_back": (32, 4), "residual": (64, 4), "residual_back": (32, 4)}


class TritonNodeKernels(FusedNodeKernels):
    def __init__(self) -> None:
        self._factors: dict[tuple[Any, torch.device], Tensor] = {}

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
        readout.read[grid](nodes.ptr, *inputs, *found, len(key), width, block_width(width))
        return found._replace(total=found.total.sum(1), squares=found.squares.sum(1))

    def read_back(
        self, nodes: Nodes, *inputs: Tensor, grads: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        states, key, score = inputs
        weights, grid = torch.cat([key, score[None]]), (nodes.queries, readout.SPLIT.value)
        outputs = torch.empty_like(states), weights.new_empty(*grid, *weights.shape)
        sizes = widths(states, grads[0]) | {"NARROW": block_width(len(weights))}
        readout.read_back[grid](nodes.ptr, states, weights, *grads, *outputs, **sizes)
        return outputs[0], outputs[1].sum((0, 1))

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
        sizes = width, block_width(width)
        block, warps = block_shape(SHAPES[kernel.__name__ + "_back" * (grad is not None)], sizes[1])
        blocks = max(1, triton.cdiv(rows, block))
        matrices = halved(matrices)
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
