"""One layer of message passing: its weights, and the kernels they feed."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.kernels import Kernels, Messages, Nodes, Summary, Update, View

from .config import MokgrConfig
from .profiles import EntityFeatures

MASKS = 251  # dropout masks drawn per layer and step; rows take them in turn


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Initialised as `nn.Linear` is."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


class GruCell(nn.Module):
    """The GRU that the paper's layers share, laid out for `Kernels.gru`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.matrices = uniform(6, width, width, fan_in=width)
        self.vectors = uniform(4, width, fan_in=width)


class Layer(nn.Module):
    scale: Tensor

    def __init__(self, config: MokgrConfig, kinds: int) -> None:
        super().__init__()
        self.config = config
        width, narrow = config.width, config.attention_width
        self.relation = nn.Parameter(torch.randn(kinds, width))  # w_r
        if config.message == "affine":
            self.scale = nn.Parameter(0.5 + 0.5 * torch.randn(kinds, width))  # m_r
            self.relation.data *= 0.5
        else:
            self.register_buffer("scale", torch.ones(kinds, width), persistent=False)
        self.rank = rank = config.query_rank * (config.message == "affine")
        if rank:
            self.mix = nn.Parameter(torch.randn(kinds, rank) / rank**0.5)
            self.basis = nn.Parameter(0.1 * torch.randn(kinds, 2, rank, width))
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

    def messages(self, states: Tensor, keys: Tensor, relation: Tensor) -> Messages:
        """(12), (13). Attention is two small tables: `keys` by node, and one by relation pair."""
        asked = self.query_key(self.relation).index_select(0, relation)
        context = self.edge_key(self.relation) + asked[:, None]
        if not self.rank:
            return Messages(states, keys, context, self.attention, self.scale, self.relation)
        # Ranking multiplies in float64, for the reason given in `gates`.
        wide = torch.float32 if self.training else torch.float64
        pairs = self.relation.index_select(0, relation)[:, :, None] * self.pair_key
        context = context + (self.relation.to(wide) @ pairs.to(wide)).float()
        mix = F.pad(self.mix.index_select(0, relation), (1, 0), value=1).to(wide)
        shared = torch.stack([self.scale, self.relation])[:, None]
        bases = torch.cat([shared, self.basis.permute(1, 2, 0, 3)], 1).to(wide)
        scale, shift = (
            (mix @ basis.flatten(1)).float().view(-1, *self.scale.shape) for basis in bases
        )
        return Messages(states, keys, context, self.attention, scale, shift)


@dataclass
class Step:
    """One layer at work on one batch: it takes the sources' messages to any set of targets."""

    kernels: Kernels
    layer: Layer
    following: Layer  # whose attention keys are read off the new states
    cell: GruCell | None
    view: View
    sources: Nodes
    sent: Messages
    relation: Tensor
    described: EntityFeatures | None
    table: Tensor | None  # the entities' features at this layer, if they are known already

    def __post_init__(self) -> None:
        self.asked = self.layer.relation.index_select(0, self.relation)  # w_rq
        self.toward = F.normalize(self.asked.detach().double()).float()
        if self.described and self.table is None:
            self.table = self.layer.describe(self.described.features)

    def advance(self, targets: Nodes, origin: Tensor) -> tuple[Tensor, Tensor]:
        """(14) and the GRU, or our residual update; and the largest attention at each target."""
        kernels, layer, previous, config = (
            self.kernels,
            self.layer,
            self.sent.states,
            self.layer.config,
        )
        aggregate, attention = kernels.propagate(
            self.view, self.sources, targets, self.sent, config.aggregation
        )
        dropout = previous.new_ones(1, config.width)
        if layer.training and config.dropout:
            dropout = F.dropout(dropout.repeat(MASKS, 1), config.dropout)
        count = targets.ptr[-1:]
        if self.cell is not None:
            matrices = torch.cat([layer.matrices, self.cell.matrices])
            update = Update(
                aggregate, previous, matrices, self.cell.vectors, origin, dropout, count
            )
            return kernels.gru(update, config.activation), attention
        update = Update(aggregate, previous, layer.matrices, layer.vectors, origin, dropout, count)
        if self.described and self.table is not None:
            return kernels.residual(update, self.table, self.described.rows(targets)), attention
        nothing = previous.new_zeros(1, config.width), torch.zeros_like(origin)
        return kernels.residual(update, *nothing), attention

    def read(self, nodes: Nodes, states: Tensor) -> Summary:
        return self.kernels.summarise(
            nodes, states, self.following.key, self.layer.score, self.toward
        )
