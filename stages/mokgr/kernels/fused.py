"""Autograd around the fused node kernels. Their backward passes recompute what they need."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import get_args

from torch import Tensor

from kgrctl.kernels import Nodes
from kgrctl.kernels.fused import Differentiable, Pass

from .spec import Activation, NodeKernels, Summary, Update


class FusedNodeKernels(NodeKernels, ABC):
    """Subclasses supply the passes. All tensors reach them contiguous, floats as float32."""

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
        return Summary(*Differentiable.apply(ahead, back, 4, False, *inputs))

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


def _node_update(run: Pass, *inputs: Tensor) -> Tensor:
    def back(saved: list[Tensor], _: object, grads: list[Tensor]) -> Sequence[Tensor]:
        return run(saved, grads[0])

    return Differentiable.apply(lambda *t: run(t, None), back, 1, False, *inputs)[0]
