"""What can be counted about a graph's relations. A pretrained model knows them by this alone.

An entity *holds* a directed relation if it has an edge of it. Every figure is a share, or levels
off, so that a graph of millions looks like the small ones that the model was trained on.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph, invert, offsets
from kgrctl.graph.hiding import NO_GAP
from kgrctl.kernels.cpu.launch import kernel
from kgrctl.rules.mining import FIRED, RIGHT, Rules
from kgrctl.rules.walks import edges_of, holds, keep_best, run_of

HOLDERS, RUNS = 1024, 64  # looked at for each relation, and for each of them
COMPANIONS = 96  # kept for each relation
SINGLE, PAIR, ASKED = 27, 18, 4  # figures for a relation, for two, and for one that is asked
EDGES, HOLDING, SEVERAL, SQUARES, DEGREE, LEAVES, MUTUAL, REFLEXIVE, TOTALS = range(9)


@dataclass(frozen=True, eq=False)
class Statistics:
    single: Tensor  # [R, SINGLE]
    companion: Tensor  # [R, K] int32: what a relation's holders hold most often; R is padding
    share: Tensor  # [R, K]: of its holders

    @classmethod
    def count(cls, graph: Graph) -> Statistics:
        """The graph must be on the CPU."""
        kinds = graph.loop
        holders = torch.bincount(graph.run_relation, minlength=kinds + 1)[:-1]
        totals, seen = torch.zeros(kinds * TOTALS, dtype=torch.float64), torch.zeros_like(holders)
        ptr = offsets(holders.clamp(max=HOLDERS))
        sample = torch.empty(int(ptr[-1]), dtype=torch.int32)
        _total(*edges_of(graph), graph.entities, holders, ptr, seen, sample, totals)
        companion = torch.full((kinds, min(kinds, COMPANIONS)), kinds, dtype=torch.int32)
        share = torch.zeros(companion.shape)
        found = companion, share.view(-1), share.shape[1]
        _accompany(*edges_of(graph), ptr, sample, *found, totals)
        single = _describe(totals.view(kinds, TOTALS), ptr.diff(), graph)
        return cls(single, companion, share)

    def pairs(self, rules: Rules, asked: Tensor) -> tuple[Tensor, Tensor]:
        """[Q, R, PAIR] for some distinct relations and all others, and [Q, ASKED] for each."""
        kinds = len(self.single)
        ends = torch.stack([asked, invert(asked, kinds // 2)], 1).flatten()
        forth = torch.zeros(len(ends), kinds + 1)
        forth.scatter_(1, self.companion[ends].long(), self.share[ends])
        distinct, place = ends.unique(return_inverse=True)
        column = torch.full((kinds + 1,), len(distinct))
        column[distinct] = torch.arange(len(distinct))
        back = torch.zeros(kinds, len(distinct) + 1)
        back = back.scatter_(1, column[self.companion], self.share).T[place]
        together = torch.cat([forth[:, :-1], back], 1).view(len(asked), 4, kinds)
        same = torch.zeros(len(ends), kinds).scatter_(1, ends[:, None], 1).view(-1, 2, kinds)

        owner, rule = rules.for_heads(asked)
        body, confidence = rules.body[rule].long(), rules.confidence[rule]
        sampled = rules.sampled[asked][owner] + 1
        recall, length = rules.tallies[rule, RIGHT] / sampled, (body >= 0).sum(1, keepdim=True)
        # A plane for each place in a body of each length, and two for recall.
        plane = length * (length - 1) // 2 + torch.arange(body.shape[1])
        cells = ((owner[:, None] * 8 + plane) * kinds + body).where(body >= 0, -1)
        in_rules = torch.zeros(len(asked) * 8 * kinds + 1)
        _keep_largest(in_rules, cells, confidence[:, None])
        plane = 6 + (length > 1)
        cells = ((owner[:, None] * 8 + plane) * kinds + body).where(body >= 0, -1)
        _keep_largest(in_rules, cells, (recall * confidence.where(length[:, 0] > 1, 1))[:, None])
        planes = together, together.roll(kinds // 2, 2), same, in_rules[:-1].view(-1, 8, kinds)
        fired = rules.tallies[rule, FIRED] / sampled
        figures = torch.stack([confidence, recall, recall * confidence, fired * confidence], 1)
        own = torch.zeros(len(asked), ASKED)
        own.scatter_reduce_(0, owner[:, None].expand_as(figures), figures, "amax")
        return torch.cat(planes, 1).sqrt_().transpose(1, 2), own.sqrt_()


def _keep_largest(table: Tensor, cells: Tensor, values: Tensor) -> None:
    """A cell of -1 is the table's last."""
    table.scatter_reduce_(
        0, cells.flatten() % len(table), values.expand_as(cells).flatten(), "amax"
    )


def _describe(totals: Tensor, sampled: Tensor, graph: Graph) -> Tensor:
    edges, holders, several, squares, degree, leaves, mutual, reflexive = totals.T
    own = [
        edges / (edges + 10),
        edges / (edges + 200),
        holders / (holders + 30),
        _levelled((edges + 1) / (holders + 1)),
        _levelled((squares + 1) / (edges + 1)),
        (squares / (edges + 1).square()).sqrt(),
        several / (holders + 1),
        _levelled((degree / (holders + 1)).exp()),
        leaves / (holders + 1),
        mutual / (sampled + 1),
        (reflexive / (sampled + 1)).sqrt(),
        (holders / graph.entities).sqrt(),
    ]
    figures = torch.stack(own, 1)
    whole = figures.new_tensor(_of_graph(graph)).expand(len(edges), -1)
    return torch.cat([figures, figures.roll(len(edges) // 2, 0), whole], 1).float()


def _of_graph(graph: Graph) -> list[float]:
    """Its density, the share of its triples that close a cycle, and how broken up it is."""
    triples = (len(graph.target) - graph.entities) / 2 + 1
    root = torch.arange(graph.entities)
    _join(graph.ptr, graph.target, graph.entities, root)
    parts = int((root == torch.arange(graph.entities)).sum())
    lonely = int((graph.ptr.diff() == 1).sum())
    linked, parts = graph.entities - lonely + 1, parts - lonely
    cycles = max(1 - (linked - parts) / triples, 0)
    return [math.tanh(math.log1p(2 * triples / linked) / 4), cycles**0.5, (parts / linked) ** 0.25]


def _levelled(count: Tensor) -> Tensor:
    return torch.tanh(count.log() / 4)


@kernel
def _join(args: Any, part: int, parts: int) -> None:
    """Union-find. One entity of each connected part stays its own root."""
    ptr, target, entities, root = args[0]
    for x in range(0 if part else entities):
        for edge in range(ptr[x], ptr[x + 1]):
            a, b = x, min(x, target[edge])
            while root[a] != root[b]:
                a, b = (a, b) if root[a] > root[b] else (b, a)
                above, root[a] = root[a], root[b]
                a = above


@kernel
def _total(args: Any, part: int, parts: int) -> None:
    """Add up each relation's runs, and list evenly spaced holders of it."""
    run_ptr, run_start, run_relation, _, _, entities, holders, ptr, seen, sample, totals = args[0]
    for x in range(0 if part else entities):
        first, last = run_ptr[x], run_ptr[x + 1] - 1
        degree = run_start[last] - run_start[first]
        log_degree = np.log(max(degree, 1))
        for run in range(first, last):
            r, size = run_relation[run], run_start[run + 1] - run_start[run]
            totals[TOTALS * r + EDGES] += size
            totals[TOTALS * r + HOLDING] += 1
            totals[TOTALS * r + SEVERAL] += size > 1
            totals[TOTALS * r + SQUARES] += size * size
            totals[TOTALS * r + DEGREE] += log_degree
            totals[TOTALS * r + LEAVES] += degree == 1
            sample[ptr[r] + seen[r] * (ptr[r + 1] - ptr[r]) // holders[r]] = x
            seen[r] += 1


@kernel
def _accompany(args: Any, part: int, parts: int) -> None:
    """Count what else each relation's sampled holders hold, and their mutual and own edges."""
    graph, (ptr, sample, companion, share, most, totals) = args[0][:5], args[0][5:]
    run_ptr, _, run_relation, target, relations = graph
    counts, met = np.zeros(2 * relations), np.zeros(2 * relations, np.int64)
    merits, best, nothing = np.zeros(most), np.zeros(most, np.int64), (-1, -1, -1, -1)
    for r in range(part, 2 * relations, parts):
        found, kept = 0, 0
        for k in range(ptr[r], ptr[r + 1]):
            x = sample[k]
            start, size, _ = run_of(graph, nothing, x, r)
            y = target[start + k % size]
            totals[TOTALS * r + MUTUAL] += y != x and holds(graph, run_of(graph, nothing, y, r), x)
            totals[TOTALS * r + REFLEXIVE] += holds(graph, (start, size, NO_GAP), x)
            runs = run_ptr[x + 1] - 1 - run_ptr[x]
            taken = min(runs, RUNS)
            for turn in range(taken):
                other = run_relation[run_ptr[x] + (turn * runs + k % runs) // taken]
                if other != r:
                    if not counts[other]:
                        met[found], found = other, found + 1
                    counts[other] += runs / taken
        for i in range(found):
            kept, counts[met[i]] = keep_best(merits, best, kept, counts[met[i]], met[i]), 0
        for i in range(kept):
            companion[most * r + i] = best[i]
            share[most * r + i] = min(merits[i] / (ptr[r + 1] - ptr[r] + 1), 1)
