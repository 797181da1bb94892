"""One layer of message passing: its weights, and the kernels they feed."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.kernels import Kernels, Messages, Nodes
from kgrctl.kernels.reaching import Frontier

from .config import MokgrConfig
from .entities import Encoded, EntityFeatures
from .kernels import NodeKernels, Summary, Update
from .relations import RelationEncoder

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


class Layer(nn.Module):
    def __init__(self, config: MokgrConfig, kinds: int) -> None:
        super().__init__()
        self.config = config
        width, narrow = config.width, config.attention_width
        self.relations = RelationEncoder(config, kinds)
        if self.relations.rank:
            self.pair_key = uniform(width, narrow, fan_in=width // 4 + 1)
        self.key = uniform(narrow, width, fan_in=width)  # W_s
        self.edge_key = nn.Linear(width, narrow, bias=False)  # W_r
        self.query_key = nn.Linear(width, narrow)  # W_q and b
        self.attention = uniform(narrow, fan_in=narrow)
        self.score = uniform(width, fan_in=width)  # w^l (2)
        if config.update == "gru":
            self.matrices = uniform(1, width, width, fan_in=width)  # W_h
        else:
            self.matrices = uniform(6, width, width, fan_in=2 * width)
            self.vectors = uniform(7, width, fan_in=2 * width)
            self.vectors.data[5], self.vectors.data[6] = 1, 0  # LayerNorm's gain and bias
        if config.profiles:
            self.describe = nn.Linear(2 * width, width, bias=False)

    def messages(self, states: Tensor, keys: Tensor, relation: Tensor) -> tuple[Messages, Tensor]:
        """(12), (13), and w_rq. Attention is two small tables: by node, and by relation pair."""
        row = None
        if not (self.training or relation.is_cuda):  # a ranked batch has few distinct relations
            relation, row = relation.unique(return_inverse=True)
        plain, scale, shift = self.relations(relation)
        asked = plain.index_select(0, relation)
        context = self.edge_key(plain) + self.query_key(plain).index_select(0, relation)[:, None]
        if self.relations.rank:
            # Ranking multiplies in float64, for the reason given in `gates`.
            wide = torch.float32 if self.training else torch.float64
            context = (
                context + (plain.to(wide) @ (asked[:, :, None] * self.pair_key).to(wide)).float()
            )
        if row is not None:
            asked, context = asked.index_select(0, row), context.index_select(0, row)
            if self.relations.rank:
                scale, shift = (
                    t[0] if len(t) == 1 else t.index_select(0, row) for t in (scale, shift)
                )
        return Messages(states, keys, context, self.attention, scale, shift), asked


@dataclass
class LayerPass:
    """One layer at work on one batch: it takes the kept nodes' messages to any set of targets."""

    kernels: Kernels
    node_kernels: NodeKernels
    depth: int
    layer: Layer
    following: Layer  # whose attention keys are read off the new states
    cell: GruCell | None
    features: EntityFeatures | None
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
            table, row = self.features.table(self.depth, layer.describe, encoded)
        return self.node_kernels.residual(update, table, row), attention

    def read(self, nodes: Nodes, states: Tensor) -> Summary:
        return self.node_kernels.summarise(
            nodes, states, self.following.key, self.layer.score, self.toward
        )
