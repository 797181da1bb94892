"""The relation encoder: it gives each query its table of relation vectors, for one layer."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.kernels import Messages

from .config import MokgrConfig
from .layer import Layer, uniform


class RelationVectors(NamedTuple):
    plain: Tensor  # [R, D]: w_r, whatever the query
    scale: Tensor  # m_r: [R, D], or [B, R, D] if it varies with the query
    shift: Tensor  # w_r, likewise


class RelationEncoder(nn.Module):
    """Learnt vectors, for relations that are known by name."""

    scale: Tensor

    def __init__(self, config: MokgrConfig, kinds: int) -> None:
        super().__init__()
        width, affine = config.width, config.message == "affine"
        self.shift = nn.Parameter(torch.randn(kinds, width) * (0.5 if affine else 1))
        if affine:
            self.scale = nn.Parameter(0.5 + 0.5 * torch.randn(kinds, width))
        else:
            self.register_buffer("scale", torch.ones(kinds, width), persistent=False)
        self.rank = rank = config.query_rank * affine
        if rank:
            self.mix = nn.Parameter(torch.randn(kinds, rank) / rank**0.5)
            self.basis = nn.Parameter(0.1 * torch.randn(kinds, 2, rank, width))

    def forward(self, relation: Tensor) -> RelationVectors:
        if not self.rank:
            return RelationVectors(self.shift, self.scale, self.shift)
        # Ranking multiplies in float64, for the reason given in `gates`.
        wide = torch.float32 if self.training else torch.float64
        mix = F.pad(self.mix.index_select(0, relation), (1, 0), value=1).to(wide)
        shared = torch.stack([self.scale, self.shift])[:, None]
        bases = torch.cat([shared, self.basis.permute(1, 2, 0, 3)], 1).to(wide)
        scale, shift = (
            (mix @ basis.flatten(1)).float().view(-1, *self.scale.shape) for basis in bases
        )
        return RelationVectors(self.shift, scale, shift)


class NamedLayer(Layer):
    def __init__(self, config: MokgrConfig, kinds: int) -> None:
        super().__init__(config)
        width, narrow = config.width, config.attention_width
        self.relations = RelationEncoder(config, kinds)
        if self.relations.rank:
            self.pair_key = uniform(width, narrow, fan_in=width // 4 + 1)
        self.edge_key = nn.Linear(width, narrow, bias=False)  # W_r
        self.query_key = nn.Linear(width, narrow)  # W_q and b
        if config.profiles:
            self.describe = nn.Linear(2 * width, width, bias=False)

    def messages(self, states: Tensor, keys: Tensor, relation: Tensor) -> tuple[Messages, Tensor]:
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
