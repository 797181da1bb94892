"""One layer of message passing: its weights, and the kernels they feed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.kernels import Kernels, Messages, Nodes
from kgrctl.kernels.reaching import Frontier

from .config import MokgrConfig
from .features import Encoded, Features
from .kernels import NodeKernels, Summary, Update

MASKS = 251  # dropout masks drawn per layer and step; rows take them in turn


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Initialised as `nn.Linear` is."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


class GruCell(nn.Module):
    """The GRU that the paper's layers share, laid out for `NodeKernels.gru`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.matrices = uniform(6, width, width, fan_in=width)
        self.vectors = uniform(4, width, fan_in=width)


class Layer(nn.Module, ABC):
    def __init__(self, config: MokgrConfig) -> None:
        super().__init__()
        self.config = config
        width, narrow = config.width, config.attention_width
        self.key = uniform(narrow, width, fan_in=width)  # W_s
        self.attention = uniform(narrow, fan_in=narrow)
        self.score = uniform(width, fan_in=width)  # w^l (2)
        if config.update == "gru":
            self.matrices = uniform(1, width, width, fan_in=width)  # W_h
        else:
            self.matrices = uniform(6, width, width, fan_in=2 * width)
            self.vectors = uniform(7, width, fan_in=2 * width)
            self.vectors.data[5], self.vectors.data[6] = 1, 0  # LayerNorm's gain and bias

    @abstractmethod
    def messages(self, states: Tensor, keys: Tensor, asking: Any) -> tuple[Messages, Tensor]:
        """(12), (13), and w_rq. Attention is two small tables: by node, and by relation pair."""


@dataclass
class LayerPass:
    """One layer at work on one batch: it takes the kept nodes' messages to any set of targets."""

    kernels: Kernels
    node_kernels: NodeKernels
    depth: int
    layer: Layer
    following: Layer  # whose attention keys are read off the new states
    cell: GruCell | None
    features: Features | None
    frontier: Frontier
    sent: Messages
    asked: Tensor  # [B, D]: w_rq

    def __post_init__(self) -> None:
        self.toward = F.normalize(self.asked.detach().double()).float()
        self.sources = self.frontier.sources

    def advance(
        self, targets: Nodes, origin: Tensor, number: Tensor, encoded: Encoded
    ) -> tuple[Tensor, Tensor]:
        """(14) and the GRU, or our residual update; and the largest attention at each target."""
        layer, previous, config, edges = (
            self.layer,
            self.sent.states,
            self.layer.config,
            self.frontier.edges,
        )
        aggregate, attention = self.kernels.propagate(
            edges, self.sources, edges.numbered(targets, number), self.sent, config.aggregation
        )
        dropout = previous.new_ones(1, config.width)
        if layer.training and config.dropout:
            dropout = F.dropout(dropout.repeat(MASKS, 1), config.dropout)
        rest = origin, dropout, targets.ptr[-1:]
        if self.cell is not None:
            matrices = torch.cat([layer.matrices, self.cell.matrices])
            update = Update(aggregate, previous, matrices, self.cell.vectors, *rest)
            return self.node_kernels.gru(update, config.activation), attention
        update = Update(aggregate, previous, layer.matrices, layer.vectors, *rest)
        table, row = previous.new_zeros(1, config.width), encoded.row
        if self.features:
            table, row = self.features.table(self.depth, encoded)
        return self.node_kernels.residual(update, table, row), attention

    def read(self, nodes: Nodes, states: Tensor) -> Summary:
        return self.node_kernels.summarise(
            nodes, states, self.following.key, self.layer.score, self.toward
        )
