"""The gates that choose experts for each query, and the losses that keep them balanced.

They work in float64. They are tiny, and float32 products round differently at different batch
sizes, which would let a query's batch mates decide its near ties.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kernels import Summary


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Choice(NamedTuple):
    """Each is [B, experts]."""

    chosen: Tensor
    weights: Tensor  # they sum to 1 over the chosen experts
    load: Tensor  # the chance of being chosen under fresh noise


class NoisyTopK(nn.Module):
    """Choose k experts for each query, from a state and the query relation."""

    def __init__(
        self, width: int, experts: int, k: int, temperature: float, noise: float | None
    ) -> None:
        super().__init__()
        self.k, self.temperature, self.noise = min(k, experts), temperature, noise
        self.context = mlp(2 * width, width, width)
        self.experts = nn.Linear(width, experts, bias=False)  # E
        self.spread = nn.Linear(width, experts, bias=False)  # W_n
        self.double()

    def forward(self, state_BD: Tensor, relation_BD: Tensor, with_load: bool = False) -> Choice:
        context = self.context(torch.cat([state_BD, relation_BD], 1).double())  # (16), (20)
        noisy = clean = self.experts(context)
        if self.training:
            spread = F.softplus(self.spread(context))
            epsilon = torch.randn_like(clean) if self.noise is None else self.noise
            noisy = clean + epsilon * spread  # (3)
        ordered, order = noisy.sort(dim=1, descending=True, stable=True)
        chosen = torch.zeros_like(noisy, dtype=torch.bool).scatter_(1, order[:, : self.k], True)
        weights = (noisy / self.temperature).masked_fill(~chosen, -torch.inf).softmax(1)  # (4)
        if not (with_load and self.training and self.k < clean.shape[1]):
            return Choice(chosen, weights, chosen.double())
        # The k-th largest score, leaving the expert's own aside.
        rival = torch.where(chosen, ordered[:, self.k, None], ordered[:, self.k - 1, None])
        return Choice(
            chosen, weights, torch.special.ndtr((clean - rival) / (spread + 1e-9))
        )  # (29)


class BinaryGate(nn.Module):
    """Judge a layer by the distribution of each query's states."""

    threshold: Tensor

    def __init__(self, width: int, threshold: float | None) -> None:
        super().__init__()
        self.logit = mlp(2 * width, width, 1).double()
        self.register_buffer(
            "threshold", torch.tensor(torch.inf if threshold is None else threshold)
        )

    def forward(self, summary: Summary, count_B: Tensor) -> Tensor:
        """(17): the factor on each query's states, in training."""
        mean, square = _moments(summary, count_B)
        logit = self.logit(torch.cat([mean, _deviation(mean, square)], 1))[:, 0]
        gumbel = -torch.empty_like(logit).exponential_().log()
        return torch.sigmoid(logit + gumbel).float()

    def variation(self, summary: Summary, count_B: Tensor) -> Tensor:
        """|sigma / mu| over all of a query's states, which (18) compares with the threshold."""
        mean, square = (moment.mean(1) for moment in _moments(summary, count_B))
        return _deviation(mean, square) / mean.abs().clamp(min=1e-12)


def imbalance(amounts: Tensor) -> Tensor:
    """The squared coefficient of variation along the last axis (8), (9)."""
    return amounts.var(-1, correction=0) / (amounts.mean(-1).square() + 1e-10)


def _moments(summary: Summary, count_B: Tensor) -> tuple[Tensor, Tensor]:
    count = count_B.clamp(min=1)[:, None]
    return summary.total.double() / count, summary.squares.double() / count


def _deviation(mean: Tensor, square: Tensor) -> Tensor:
    return ((square - mean.square()).clamp(min=0) + 1e-10).sqrt()
