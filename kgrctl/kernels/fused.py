"""What the Numba and Triton back ends share: autograd around their forward and backward kernels.

Backward kernels recompute what they need, so only inputs are saved and nothing per edge.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from ..graph.frontier import Nodes, View
from .spec import Activation, Aggregation, Kernels, Messages, Summary, Update

Pass = Callable[..., Sequence[Tensor]]
RELU, TANH = (get_args(Activation).index(name) for name in ("relu", "tanh"))


class _Differentiable(torch.autograd.Function):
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

        aggregate, strongest, _ = _Differentiable.apply(ahead, back, 1, how != "sum", *sent)
        return aggregate, strongest

    def gru(self, update: Update, activation: Activation) -> Tensor:
        code = get_args(Activation).index(activation)
        return _node_update(lambda t, grad: self.gru_pass(Update(*t), code, grad), *update)

    def residual(self, update: Update, features: Tensor, feature_row: Tensor) -> Tensor:
        def run(t: Sequence[Tensor], grad: Tensor | None) -> Sequence[Tensor]:
            return self.residual_pass(Update(*t[1:]), t[0], feature_row, grad)

        return _node_update(run, features, *update)

    def summarise(
        self, nodes: Nodes, states: Tensor, key_AD: Tensor, score_D: Tensor, toward_BD: Tensor
    ) -> Summary:
        def ahead(*inputs: Tensor) -> Summary:
            return self.read(nodes, *inputs)

        def back(inputs: list[Tensor], _: object, grads: list[Tensor]) -> Sequence[Tensor]:
            grad_states, grad_weights = self.read_back(nodes, *inputs[:3], grads=grads)
            return grad_states, grad_weights[:-1], grad_weights[-1]

        inputs = states, key_AD, score_D, toward_BD
        return Summary(*_Differentiable.apply(ahead, back, 4, False, *inputs))

    def pair_dots(self, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        def ahead(*inputs: Tensor) -> list[Tensor]:
            dots = left.new_empty(len(rows))
            self.dots_pass(*inputs, dots, dots, dots, backward=False)
            return [dots]

        def back(inputs: list[Tensor], _: object, grads: list[Tensor]) -> list[Tensor]:
            found = [torch.zeros_like(side) for side in inputs[:2]]
            self.dots_pass(*inputs, grads[0], *found, backward=True)
            return found

        return _Differentiable.apply(ahead, back, 1, False, left, right, rows, columns)[0]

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
    def gru_pass(self, update: Update, activation: int, grad: Tensor | None) -> Sequence[Tensor]:
        """The new states or, given their gradient, those of the update's first four fields."""

    @abstractmethod
    def residual_pass(
        self, update: Update, features: Tensor, feature_row: Tensor, grad: Tensor | None
    ) -> Sequence[Tensor]:
        """As `gru_pass`, with the gradient of the features first."""

    @abstractmethod
    def read(self, nodes: Nodes, *inputs: Tensor) -> Summary:
        """The forward pass of `summarise`."""

    @abstractmethod
    def read_back(
        self, nodes: Nodes, *inputs: Tensor, grads: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Gradients of the states, and of the key and score weights stacked as [A + 1, D]."""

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


def _node_update(run: Pass, *inputs: Tensor) -> Tensor:
    def back(saved: list[Tensor], _: object, grads: list[Tensor]) -> Sequence[Tensor]:
        return run(saved, grads[0])

    return _Differentiable.apply(lambda *t: run(t, None), back, 1, False, *inputs)[0]
