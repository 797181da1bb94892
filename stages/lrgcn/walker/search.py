"""Walk a batch of queries: by sampling, for training, and by beam search, for paths."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from kgrctl.graph.adjacency import offsets
from kgrctl.graph.padding import padded, spread
from kgrctl.kernels import Nodes

from ..ragged import segment_max
from .paths import Paths
from .policy import ILLEGAL, Options, Policy, Queries, Walks


class Rollouts(NamedTuple):
    """Each is [B, rollouts]."""

    end: Tensor
    log_p: Tensor  # summed over the steps
    entropy: Tensor  # averaged over them
    finished: Tensor  # false if the walk came to a point with no legal action


def roll_out(policy: Policy, queries: Queries) -> Rollouts:
    """Rollouts that have taken the same steps share one row of the network.

    With padding, that holds for the first step only.
    """
    config, tables, walks = policy.config, policy.tables(), policy.start(queries)
    at = walks.query.repeat_interleave(config.rollouts)  # each rollout's row of `walks`
    log_p, entropy, finished = [], [], []
    for step in range(config.steps):
        last_step = step == config.steps - 1
        options, memory = policy.options(tables, queries, walks, last_step)
        terms = -options.log_p.clamp(min=-80).exp() * options.log_p * options.legal
        entropy.append(terms.new_zeros(len(walks.query)).index_add(0, options.walk, terms)[at])
        chosen = _draw(policy, options, walks, at)
        log_p.append(options.log_p[chosen] * options.legal[chosen])
        finished.append(options.legal[chosen])
        if last_step:
            break
        at = torch.arange(len(chosen), device=chosen.device)
        if not padded():
            chosen, at = torch.unique(chosen, return_inverse=True)
        walks = _advance(walks, memory, options, chosen)
    results = options.target[chosen], torch.stack(log_p).sum(0), torch.stack(entropy).mean(0)
    return Rollouts(
        *(t.view(-1, config.rollouts) for t in (*results, torch.stack(finished).all(0)))
    )


@torch.no_grad()
def _draw(policy: Policy, options: Options, walks: Walks, at: Tensor) -> Tensor:
    """An option for each rollout, by the Gumbel-max trick. Action dropout overlooks some; if it
    overlooks all, the draw is uniform over the legal ones."""
    counts = policy.actions.lists.counts[walks.entity]
    rollout, option, valid = spread(offsets(counts)[at], counts[at])
    option.clamp_(max=len(options.walk) - 1)  # in case padding has cut the options off
    uniform, rate = torch.rand(len(option), device=at.device), policy.config.action_dropout
    # One number serves twice: given that it passes the dropout, it is uniform again.
    gumbel = -(-((uniform - rate) / max(1 - rate, 1e-9)).clamp(1e-20, 1 - 1e-7).log()).log()
    noisy = options.log_p.index_select(0, option).clamp(min=-100) + gumbel
    merit = torch.where(uniform >= rate, noisy, uniform - 200)
    merit = merit.where(options.legal.index_select(0, option), ILLEGAL).where(valid, 2 * ILLEGAL)
    wins = merit == segment_max(merit, rollout, len(at), 2 * ILLEGAL).index_select(0, rollout)
    return segment_max(option * wins, rollout, len(at), 0)


def _advance(walks: Walks, memory: list[Tensor], options: Options, chosen: Tensor) -> Walks:
    parents = walks._replace(memory=memory).take(options.walk[chosen])
    return parents._replace(relation=options.relation[chosen], entity=options.target[chosen])


@torch.no_grad()
def beam_search(policy: Policy, queries: Queries, width: int) -> Paths:
    """Each query's most probable walks, as paths without loops."""
    tables, walks, steps = policy.tables(), policy.start(queries), policy.config.steps
    paths = Paths.start(queries.subject, steps)
    boundaries = torch.arange(len(queries.subject) + 1, device=walks.query.device)
    for step in range(steps):
        options, memory = policy.options(tables, queries, walks, step == steps - 1)
        total = paths.log_p.index_select(0, options.walk) + options.log_p
        total = total.where(options.legal, ILLEGAL)
        rows = torch.searchsorted(options.walk, torch.searchsorted(walks.query, boundaries))
        best = policy.kernels.top(Nodes(options.target, rows), total[None], width)[0]
        (chosen,) = (best & options.legal).nonzero(as_tuple=True)
        extension = options.relation[chosen], options.target[chosen], total[chosen]
        paths = paths.take(options.walk[chosen]).extend(*extension)
        if step < steps - 1:
            walks = _advance(walks, memory, options, chosen)
    return paths
