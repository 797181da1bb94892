"""The kernel interface, written in plain PyTorch. Every other back end must agree with it."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.frontier import Nodes, View

Aggregation = Literal["sum", "mean", "max"]
Activation = Literal["identity", "relu", "tanh"]
EPSILON = 1e-5


class Messages(NamedTuple):
    """What an edge (x, r, y) of query q sends: alpha * (states[x] * scale[r] + shift[r]),
    where alpha = sigmoid(attention . relu(keys[x] + context[q, r]))."""

    states: Tensor  # [M, D]
    keys: Tensor  # [M, A]
    context: Tensor  # [B, R, A]
    attention: Tensor  # [A]
    scale: Tensor  # [R, D], or [B, R, D] if each query has its own
    shift: Tensor  # likewise

    @property
    def per_query(self) -> bool:
        return self.scale.dim() == 3


class Update(NamedTuple):
    """What a node update reads, for M rows that follow P rows of the layer before."""

    aggregate: Tensor  # [M, D]
    previous: Tensor  # [P, D]
    matrices: Tensor  # [K, D, D], each applied as x @ W
    vectors: Tensor  # [V, D]
    origin: Tensor  # [M] distinct rows of `previous`; P or more means a new node, at zero
    dropout: Tensor  # [T, D] multipliers; row i takes dropout[i % T]
    real: Tensor  # [1] the rows that are not padding


class Summary(NamedTuple):
    """Everything that is read off a layer's states, in one pass over them."""

    keys: Tensor  # [M, A]
    score: Tensor  # [M]
    total: Tensor  # [B, D] sum over each query's rows
    squares: Tensor  # [B, D] sum of squares
    cosine: Tensor  # [M], without gradient


class Kernels:
    """The specification. It holds an E x D tensor per layer, so it suits only small work."""

    name = "torch"

    def expand(self, view: View, kept: Nodes, active_B: Tensor) -> Nodes:
        """The active queries' neighbours that are not yet kept, sorted by entity."""
        row, _, target = view.edges(kept)
        reached = active_B.new_zeros(kept.queries, view.graph.entities)
        reached[kept.query[row], target] = True
        reached[kept.query, kept.entity] = False
        return Nodes.marked(reached & active_B[:, None])

    def propagate(
        self, view: View, sources: Nodes, targets: Nodes, sent: Messages, how: Aggregation
    ) -> tuple[Tensor, Tensor]:
        """Each target's aggregate [M, D] and largest alpha [M]; both are 0 if nothing arrives."""
        x, relation, y = self.links(view, sources, targets)
        alpha_E = self.attend(sent, sources.query[x], x, relation)
        kind = (sources.query[x], relation) if sent.per_query else relation
        message_ED = alpha_E[:, None] * (sent.states[x] * sent.scale[kind] + sent.shift[kind])
        strongest = self.reduce(alpha_E.detach()[:, None], y, len(targets), "max")
        return self.reduce(message_ED, y, len(targets), how), strongest[:, 0]

    def links(self, view: View, sources: Nodes, targets: Nodes) -> tuple[Tensor, Tensor, Tensor]:
        """The visible edges between two sets, as (source row, relation, target row)."""
        x, relation, entity = view.edges(sources)
        y = targets.table(view.graph.entities)[sources.query[x], entity].long()
        return x[y >= 0], relation[y >= 0], y[y >= 0]

    def attend(self, sent: Messages, query: Tensor, x: Tensor, relation: Tensor) -> Tensor:
        inner_EA = F.relu(sent.keys[x] + sent.context[query, relation])
        return torch.sigmoid((inner_EA * sent.attention).sum(1))

    def reduce(self, values: Tensor, index: Tensor, size: int, how: Aggregation) -> Tensor:
        """Reduce rows by index. Equal maxima share the gradient; an empty segment gives 0."""
        empty = (torch.bincount(index, minlength=size) == 0)[:, None]
        start = values.new_full((size, values.shape[1]), -torch.inf if how == "max" else 0)
        spread = index[:, None].expand_as(values)
        name = "amax" if how == "max" else how
        reduced = start.scatter_reduce(0, spread, values, name, include_self=False)
        return reduced.masked_fill(empty, 0)

    def gru(self, update: Update, activation: Activation) -> Tensor:
        """GRU(dropout(act(aggregate @ W_h)), previous), with `torch.nn.GRUCell`'s equations."""
        before, dropout = _gather(update)
        w_h, w_ir, w_iz, w_in, w_hr, w_hz, w_hn = update.matrices
        b_r, b_z, b_in, b_hn = update.vectors
        u = update.aggregate @ w_h
        u = dropout * (u if activation == "identity" else getattr(torch, activation)(u))
        reset = torch.sigmoid(u @ w_ir + before @ w_hr + b_r)
        keep = torch.sigmoid(u @ w_iz + before @ w_hz + b_z)
        fresh = torch.tanh(u @ w_in + b_in + reset * (before @ w_hn + b_hn))
        return fresh + keep * (before - fresh)

    def residual(self, update: Update, features: Tensor, feature_row: Tensor) -> Tensor:
        """LayerNorm(previous + dropout(MLP([aggregate / rms, log rms, previous + features]))).

        The MLP is 2D wide, held as two halves so that every matrix is D x D.
        """
        before, dropout = _gather(update)
        w_a0, w_a1, w_x0, w_x1, w_out0, w_out1 = update.matrices
        v_0, v_1, b_0, b_1, b_out, gain, bias = update.vectors
        rms = (update.aggregate.square().mean(1, keepdim=True) + EPSILON).sqrt()
        a, x = update.aggregate / rms, before + features[feature_row]
        half_0 = F.relu(a @ w_a0 + x @ w_x0 + rms.log() * v_0 + b_0)
        half_1 = F.relu(a @ w_a1 + x @ w_x1 + rms.log() * v_1 + b_1)
        change = half_0 @ w_out0 + half_1 @ w_out1 + b_out
        return F.layer_norm(before + dropout * change, gain.shape, gain, bias, EPSILON)

    def summarise(
        self, nodes: Nodes, states: Tensor, key_AD: Tensor, score_D: Tensor, toward_BD: Tensor
    ) -> Summary:
        """Project and pool the states. `toward_BD` holds a unit vector for each query."""
        total = self.reduce(states, nodes.query, nodes.queries, "sum")
        squares = self.reduce(states.square(), nodes.query, nodes.queries, "sum")
        length = (states.square().sum(1) + EPSILON).sqrt()
        cosine = (states * toward_BD[nodes.query]).sum(1) / length
        return Summary(
            states @ key_AD.T, (states * score_D).sum(1), total, squares, cosine.detach()
        )

    def pair_dots(self, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """left[rows[k]] . right[columns[k]] for each k; 0 where the column is negative."""
        return (left[rows] * right[columns.clamp(min=0)]).sum(1) * (columns >= 0)

    def top(self, nodes: Nodes, values_XM: Tensor, k: int) -> Tensor:
        """For each of X rankings, mark each query's k largest rows. Ties go to the earlier row."""
        by_value = values_XM.argsort(dim=1, descending=True, stable=True)
        order = by_value.gather(1, nodes.query[by_value].argsort(dim=1, stable=True))
        place = torch.arange(len(nodes), device=order.device) - nodes.ptr[nodes.query]
        chosen = torch.zeros_like(values_XM, dtype=torch.bool)
        return chosen.scatter_(1, order, (place < k).expand_as(order))


def _gather(update: Update) -> tuple[Tensor, Tensor]:
    """Each row's previous state and dropout multipliers."""
    padded = F.pad(update.previous, (0, 0, 0, 1))
    row = torch.arange(len(update.origin), device=padded.device)
    before = padded[update.origin.clamp(max=len(update.previous))]
    return before, update.dropout[row % len(update.dropout)]
