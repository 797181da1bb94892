"""MoKGR's work on single nodes, in plain PyTorch. Every other back end must agree with it."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.graph.adjacency import offsets
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.kernels import SPARE, Nodes

Activation = Literal["identity", "relu", "tanh"]
RELU, TANH = 1, 2  # their places among the activations
EPSILON = 1e-5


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


class NodeKernels:
    """The specification."""

    def profile_sums(
        self,
        index: ProfileIndex,
        profile: Tensor,
        weights_RX: Tensor,
        table: Tensor | None = None,
        counted: bool = True,
    ) -> Tensor:
        """Each profile's sum of log(1 + count) * weights[relation]. `len(index)` has none.

        The weights may be several tables on end, and `table` then says which each profile takes.
        Unless `counted`, every relation that the profile has counts once.
        """
        sizes, (owner, entry, valid) = index.rows(
            profile.clamp(max=len(index) - 1), profile < len(index)
        )
        relation, counts = index.cells.take(entry) % index.kinds, index.counts.take(entry)
        scaled = log_counts(counts) if counted else counts.sign().float()
        if table is not None:
            relation.add_(table.take(owner), alpha=index.kinds)
        # Padding is dealt to sums of its own, since a GPU adds up each sum in sequence.
        ptr, turn = offsets(sizes).clamp_(max=len(entry)), torch.arange(SPARE, device=entry.device)
        starts = torch.cat([ptr[:-1], ptr[-1] + (len(entry) - ptr[-1]) * turn // SPARE])
        sums = F.embedding_bag(
            relation, weights_RX, starts, mode="sum", per_sample_weights=scaled * valid
        )
        return sums[:-SPARE]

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
        zeros = torch.zeros_like(toward_BD)
        total, squares = (zeros.index_add(0, nodes.query, x) for x in (states, states.square()))
        length = (states.square().sum(1) + EPSILON).sqrt()
        cosine = (states * toward_BD[nodes.query]).sum(1) / length
        return Summary(
            states @ key_AD.T, (states * score_D).sum(1), total, squares, cosine.detach()
        )


def log_counts(counts: Tensor) -> Tensor:
    """By way of float64, so that a count's place in its batch does not change the rounding."""
    return counts.double().log1p_().float()


def _gather(update: Update) -> tuple[Tensor, Tensor]:
    """Each row's previous state and dropout multipliers."""
    padded = F.pad(update.previous, (0, 0, 0, 1))
    row = torch.arange(len(update.origin), device=padded.device)
    before = padded[update.origin.clamp(max=len(update.previous))]
    return before, update.dropout[row % len(update.dropout)]
