"""Losses on [B, N] logits, from sparse targets. No dense label matrix is built."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ragged import Lists

DROPPED = -1e4  # added to a logit that the softmax is to leave out


class Targets(NamedTuple):
    """The right answers of some rows of logits."""

    row: Tensor
    entity: Tensor
    valid: Tensor


class Questions:
    """Facts grouped by what they answer: facts with equal keys are answers to one question."""

    def __init__(self, keys: Tensor, answers: Tensor) -> None:
        _, self.of_fact, counts = torch.unique(keys, return_inverse=True, return_counts=True)
        self.facts = self.of_fact.argsort(stable=True)
        self.lists, self.answers = Lists(counts), answers[self.facts]

    def pick(self, questions: Tensor) -> Tensor:
        """A random fact of each question."""
        return self.facts[self.lists.pick(questions)]

    def targets(self, facts: Tensor) -> Targets:
        row, place, valid = self.lists.read(self.of_fact[facts])
        return Targets(row, self.answers[place], valid)


class _Reduce(torch.autograd.Function):
    """Each row's log-sum-exp (or sum of softplus) and mean, and the logits at given places.

    It makes one float32 copy of the logits, which becomes their gradient in place.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, softmax: bool, *sparse: Tensor) -> tuple[Tensor, ...]:
        bonus_places, bonuses, places, dropped = sparse
        work = logits.to(torch.float32, copy=True)
        flat = work.view(-1).index_add_(0, bonus_places, bonuses)
        mean, picked = work.mean(1), flat.index_select(0, places)
        if softmax:
            flat.index_add_(0, places, dropped * DROPPED)
            peak = work.amax(1)
            sums = work.sub_(peak[:, None]).clamp_(min=-80).exp_().sum(1)
            partition, scale = sums.log() + peak, 1 / sums
        else:
            partition, scale = F.softplus(work).sum(1), torch.ones_like(mean)
            work.sigmoid_()
        ctx.saved, ctx.dtype = (work, scale, bonus_places, places), logits.dtype
        return partition, mean, picked

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (work, scale, bonus_places, places), (d_partition, d_mean, d_picked) = ctx.saved, grads
        ctx.saved = None
        work.mul_((d_partition * scale)[:, None]).add_(d_mean[:, None] / work.shape[1])
        flat = work.view(-1).index_add_(0, places, d_picked)
        return work.to(ctx.dtype), None, None, flat.index_select(0, bonus_places), None, None


class Likelihood:
    """A batch's logits as a loss for each row, and as probabilities of further (row, entity) pairs.

    Under `softmax`, each row has one `answer` and its other targets leave the denominator. Under
    binary cross-entropy all its targets are positives, and the loss is summed over entities.
    """

    def __init__(
        self,
        logits: Tensor,
        softmax: bool,
        answer: Tensor,
        targets: Targets,
        prior: tuple[Tensor, Tensor] | None = None,
        pairs: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.softmax, self.targets, self.entities = softmax, targets, logits.shape[1]
        rows, none = torch.arange(len(answer), device=answer.device), answer[:0]
        groups = [(rows, answer), (targets.row, targets.entity), pairs or (none, none)]
        places = [row * self.entities + entity for row, entity in groups]
        others = targets.valid & (targets.entity != answer[targets.row])
        dropped = F.pad(others.float(), (len(rows), len(places[2])))
        sparse = *(prior or (none, none.float())), torch.cat(places), dropped
        self.partition, self.mean, picked = _Reduce.apply(logits, softmax, *sparse)
        self._answer, self._targets, self._pairs = picked.split([len(x) for x in places])
        self._pair_row = groups[2][0]

    def loss(self, smoothing: float) -> Tensor:
        """[B]. Smoothing moves weight from the answers to all entities alike."""
        if self.softmax:
            return self.partition - (1 - smoothing) * self._answer - smoothing * self.mean
        hits = self._targets * self.targets.valid
        positives = torch.zeros_like(self.mean).index_add(0, self.targets.row, hits)
        return self.partition - (1 - smoothing) * positives - self.mean * (smoothing > 0)

    def log_answer(self) -> Tensor:
        return self._answer - self.partition if self.softmax else F.logsigmoid(self._answer)

    def log_pairs(self) -> Tensor:
        if self.softmax:
            return (self._pairs - self.partition[self._pair_row]).clamp(max=0)
        return F.logsigmoid(self._pairs)
