"""What the Numba and Triton back ends share: autograd around their forward and backward kernels.

Backward kernels recompute what they need, so only inputs are saved and nothing per edge.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..graph.frontier import Nodes
from ..graph.hiding import View
from .spec import Aggregation, Kernels, Messages

Pass = Callable[..., Sequence[Tensor]]


class Differentiable(torch.autograd.Function):
    """`ahead(*inputs)` gives outputs, of which the first `count` are differentiable.

    `back(inputs, outputs, grads)` gives the gradients of the leading inputs. It sees the outputs
    only when `keep` is set.
    """

    @staticmethod
    def forward(ctx: Any, ahead: Pass, back: Pass, count: int, keep: bool, *inputs: Tensor) -> Any:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        outputs = tuple(ahead(*inputs))
        ctx.back, ctx.count, ctx.inputs = back, count, len(inputs)
        ctx.save_for_backward(*inputs, *(outputs if keep else ()))
        ctx.mark_non_differentiable(*outputs[count:])
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        saved = ctx.saved_tensors
        given = [grad.contiguous() for grad in grads[: ctx.count]]
        found = ctx.back(saved[: ctx.inputs], saved[ctx.inputs :], given)
        return (None,) * 4 + tuple(found) + (None,) * (ctx.inputs - len(found))


class FusedKernels(Kernels, ABC):
    """Subclasses supply the passes. All tensors reach them contiguous, floats as float32."""

    def propagate(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor]:
        def ahead(*inputs: Tensor) -> Sequence[Tensor]:
            out, strongest, shares = self.send(view, sources, targets, Messages(*inputs), how)
            return (out.div_(shares.clamp(min=1)) if how == "mean" else out), strongest, shares

        def back(inputs: list[Tensor], outputs: list[Tensor], grads: list[Tensor]) -> Messages:
            grad = grads[0] if how == "sum" else grads[0] / outputs[2].clamp(min=1)
            peak = outputs[0] if how == "max" else None
            return self.send_back(view, sources, targets, Messages(*inputs), grad, peak)

        aggregate, strongest, _ = Differentiable.apply(ahead, back, 1, how != "sum", *sent)
        return aggregate, strongest

    def pair_dots(self, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        def ahead(*inputs: Tensor) -> list[Tensor]:
            dots = left.new_empty(len(rows))
            self.dots_pass(*inputs, dots, dots, dots, backward=False)
            return [dots]

        def back(inputs: list[Tensor], _: object, grads: list[Tensor]) -> list[Tensor]:
            found = [torch.zeros_like(side) for side in inputs[:2]]
            self.dots_pass(*inputs, grads[0], *found, backward=True)
            return found

        return Differentiable.apply(ahead, back, 1, False, left, right, rows, columns)[0]

    def top(self, nodes: Nodes, values_XM: Tensor, k: int) -> Tensor:
        bits = (values_XM + 0.0).contiguous().view(torch.int32)  # adding 0.0 turns -0.0 into 0.0
        chosen = torch.empty_like(bits, dtype=torch.int8)
        self.select(nodes, bits ^ ((bits >> 31) & 0x7FFFFFFF), k, chosen)
        return chosen.view(torch.bool)

    @abstractmethod
    def send(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sums or maxima [M, D]; the largest alpha [M]; and the number of messages that share
        each value, [M, 1] for sums and [M, D] for maxima."""

    @abstractmethod
    def send_back(
        self,
        view: View,
        sources: Nodes,
        targets: Nodes,
        sent: Messages,
        grad: Tensor,
        peak: Tensor | None,
    ) -> Messages:
        """Gradients of `sent`. Given `peak`, only messages that equal it receive any."""

    @abstractmethod
    def dots_pass(self, *tensors: Tensor, backward: bool) -> None:
        """After the inputs of `pair_dots`: the dots or their gradient, then the two sides'."""

    @abstractmethod
    def select(self, nodes: Nodes, ordered_XM: Tensor, k: int, chosen_XM: Tensor) -> None:
        """`top` on int32 values, by bisecting for each query's k-th largest."""


def blank_gradients(sent: Messages, copies: int) -> Messages:
    """What `send_back` fills. Tables that all queries add to come in several copies."""
    tables = [
        torch.zeros_like(t) if t.dim() == 3 else t.new_zeros(copies, *t.shape) for t in sent[2:]
    ]
    return Messages(torch.empty_like(sent.states), torch.empty_like(sent.keys), *tables)


def summed_gradients(sent: Messages, found: Messages) -> Messages:
    return Messages(
        *(g.sum(0) if g.dim() > t.dim() else g for t, g in zip(sent, found, strict=True))
    )
