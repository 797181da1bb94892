"""Mine rules of one to three steps, such as uncle(x, z) <- brother(x, y), parent(y, z).

A sample of a relation's triples proposes the bodies that join their ends. Each body is then tried
on the sampled triples in turn, with that triple hidden, as if it were a held-out one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ..errors import UserError
from ..graph.adjacency import Graph, offsets
from ..graph.dataset import Dataset
from ..graph.hiding import View
from ..graph.padding import ranges
from ..kernels.cpu.launch import helper, kernel
from .reading import rule_table
from .walks import (
    KEY,
    PARENT,
    STEPS,
    edges_of,
    follow,
    hidden_row,
    holds,
    inverse,
    keep_best,
    new_set,
    new_walk,
    pick,
    place,
    run_of,
    start_walk,
    visible,
)

MOST_RULES, MOST_BODIES = 48, 96  # for one relation: kept, and tried
SAMPLES, FEWEST_SAMPLES, MOST_SAMPLES = 12_000, 64, 192  # triples in all, and for one relation
PROPOSERS = 48  # of a relation's sampled triples
NEAR_SUBJECT, NEAR_ANSWER, BETWEEN = 48, 256, 48  # edges searched for a path between two entities
BODIES_SEEN = 2**13
BITS = 20  # of a directed relation's id within a packed body
UNSEEN = 3  # wrong suggestions that every confidence assumes
FIRED, SUGGESTED, RIGHT, CHANCE, TALLIES = range(5)


@dataclass(frozen=True, eq=False)
class Rules:
    """Each directed relation's rules, in the order of their bodies."""

    ptr: Tensor  # [R + 1]
    body: Tensor  # [rules, STEPS] int32: directed relations, then -1
    # [rules, TALLIES]: the sampled triples for which a rule suggested anything; its suggestions,
    # less the known answers; the right ones; and the summed chance that a walk ends at the answer
    tallies: Tensor
    sampled: Tensor  # [R]

    @classmethod
    def of(cls, dataset: Dataset, fold: int | None = None) -> Rules:
        return dataset.counted(cls, cls.mine, fold)

    @classmethod
    def mine(cls, graph: Graph, heads: Tensor | None = None) -> Rules:
        """For all directed relations, or only for some. The graph must be on the CPU."""
        if graph.loop >= 2**BITS - 1:
            raise UserError(f"Rules cannot be mined for {graph.relations:,} relations.")
        each = min(max(SAMPLES // graph.loop, FEWEST_SAMPLES), MOST_SAMPLES)
        wanted = torch.zeros(graph.loop, dtype=torch.int64)
        wanted[slice(None) if heads is None else heads] = each
        triples, sampled = _sample(graph, wanted)
        body = torch.empty(graph.loop, MOST_RULES, STEPS, dtype=torch.int32)
        tallies, found = torch.empty(graph.loop, MOST_RULES, TALLIES), torch.zeros_like(sampled)
        hidden = View.without(graph, triples).hidden
        _mine(*edges_of(graph), offsets(sampled), hidden, body, tallies.view(-1), found)
        kept = torch.arange(MOST_RULES) < found[:, None]
        return cls(offsets(found), body[kept], tallies[kept], sampled)

    @property
    def confidence(self) -> Tensor:
        return self.tallies[:, RIGHT] / (self.tallies[:, SUGGESTED] + UNSEEN)

    def for_heads(self, heads: Tensor) -> tuple[Tensor, Tensor]:
        """The rules of some relations, as (position of the head, rule)."""
        return ranges(self.ptr[heads], self.ptr[heads + 1] - self.ptr[heads])

    def table(self, names: pl.Series) -> pl.DataFrame:
        """Those that were right more than once, from the one with most to show for itself."""
        support, right = self.tallies[:, SUGGESTED].long(), self.tallies[:, RIGHT].long()
        figures = {"confidence": self.confidence, "support": support, "positives": right}
        table = rule_table(names, torch.repeat_interleave(self.ptr.diff()), self.body, **figures)
        merit = pl.col("confidence") * pl.col("positives")
        return table.filter(pl.col("positives") > 1).sort(
            merit, descending=True, maintain_order=True
        )


def _sample(graph: Graph, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Evenly spaced triples of each directed relation, and how many it got."""
    sizes = torch.bincount(graph.relation, minlength=graph.loop + 1)[:-1]
    taken = sizes.minimum(wanted)
    edge = torch.empty(int(taken.sum()), dtype=torch.int64)
    places = offsets(taken), torch.zeros_like(taken), torch.zeros_like(taken)
    _choose(graph.relation, len(graph.relation), graph.loop, sizes, taken, *places, edge)
    subject = torch.searchsorted(graph.ptr, edge, right=True) - 1
    return torch.stack([subject, graph.relation[edge], graph.target[edge]], 1), taken


@kernel
def _choose(args: Any, part: int, parts: int) -> None:
    relation, edges, loop, sizes, taken, ptr, credit, chosen, out = args[0]
    for edge in range(0 if part else edges):
        r = relation[edge]
        if r != loop:
            credit[r] += taken[r]
            if credit[r] >= sizes[r]:
                out[ptr[r] + chosen[r]] = edge
                credit[r], chosen[r] = credit[r] - sizes[r], chosen[r] + 1


@helper
def _edges_around(graph: Any, hidden: Any, x: int, out: Any, weight: Any, most: int) -> int:
    """List some of x's edges as (relation, target), each with a walk's chance to take it."""
    first, last, count = graph[0][x], graph[0][x + 1] - 1, 0
    runs, edges = last - first, graph[1][last] - graph[1][first]
    listed = min(runs, most)
    for i in range(listed):
        at = first + (i if listed == runs else (i * runs + hidden[0] % runs) // listed)
        run = visible(graph, hidden, x, at)
        turns = run[1] if edges <= most else min(run[1], (most - count) // (listed - i))
        for turn in range(turns):
            out[count, 0], out[count, 1] = graph[2][at], pick(graph, run, turn, turns, hidden[0])
            weight[count], count = 1 / turns, count + 1
    return count


@helper
def _pack(first: int, second: int, third: int) -> int:
    """Packed bodies are in the order of their relations. A missing step is -1."""
    return ((first + 1) << BITS | (second + 1)) << BITS | (third + 1)


@helper
def _propose(graph: Any, hidden: Any, space: Any, bodies: Any, votes: Any, count: int) -> int:
    """Vote for the bodies of the paths between a hidden triple's ends. It returns their number."""
    edges, weight, near, following, found, found_weight = space
    subject, answer, paths = hidden[0], hidden[1], 0
    for run in range(graph[0][subject], graph[0][subject + 1] - 1):
        if paths < len(found) and holds(graph, visible(graph, hidden, subject, run), answer):
            found[paths], found_weight[paths], paths = _pack(graph[2][run], -1, -1), 1, paths + 1
    # The answer's neighbours, each with a chain of the edges that lead from it to the answer.
    neighbours = 0
    for k in range(_edges_around(graph, hidden, answer, edges[2], weight[2], NEAR_ANSWER)):
        y = edges[2, k, 1]
        if y not in (subject, answer):
            i = place(near[0], near[1], neighbours, y)
            following[k] = near[1][i, PARENT] if i < neighbours else -1
            near[1][i, PARENT], neighbours = k, max(neighbours, i + 1)
    for a in range(_edges_around(graph, hidden, subject, edges[0], weight[0], NEAR_SUBJECT)):
        first, x = edges[0, a, 0], edges[0, a, 1]
        if x in (subject, answer):
            continue
        for b in range(-1, _edges_around(graph, hidden, x, edges[1], weight[1], BETWEEN)):
            y = x if b < 0 else edges[1, b, 1]  # first x itself, for the bodies of two steps
            i = place(near[0], near[1], neighbours, y)
            k = near[1][i, PARENT] if i < neighbours and (b < 0 or y != x) else -1
            while k >= 0 and paths < len(found):
                last, chance = inverse(graph, edges[2, k, 0]), weight[0, a]
                middle = last if b < 0 else edges[1, b, 0]
                found[paths] = _pack(first, middle, -1 if b < 0 else last)
                found_weight[paths] = chance * (2 if b < 0 else weight[1, b])
                paths, k = paths + 1, following[k]
    for path in range(paths):
        i = place(bodies[0], bodies[1], count, found[path])
        if i == count and count < BODIES_SEEN:
            votes[i], bodies[1][i, PARENT], count = 0, -1, count + 1
        if i < count:  # a triple's first path counts for more than its others
            voter = subject << 31 | answer
            votes[i] += 0.1 * found_weight[path] + 0.1 * (bodies[1][i, PARENT] != voter)
            bodies[1][i, PARENT] = voter
    return count


@kernel
def _mine(args: Any, part: int, parts: int) -> None:
    graph, (ptr, hidden, out_body, out_tallies, out_count) = args[0][:5], args[0][5:]
    walk, bodies, votes = new_walk(), new_set(BODIES_SEEN, 4 * BODIES_SEEN), np.zeros(BODIES_SEEN)
    listed = np.zeros((3, NEAR_ANSWER, 2), np.int64), np.zeros((3, NEAR_ANSWER))
    near = new_set(NEAR_ANSWER, 8 * NEAR_ANSWER), np.zeros(NEAR_ANSWER, np.int64)
    space = (*listed, *near, np.zeros(BODIES_SEEN, np.int64), np.zeros(BODIES_SEEN))
    merits, tried = np.zeros(MOST_BODIES), np.zeros(MOST_BODIES, np.int64)
    steps, tallies = np.zeros(MOST_BODIES * STEPS, np.int64), np.zeros((MOST_BODIES, TALLIES))
    best = np.zeros(MOST_RULES, np.int64)
    for head in range(part, 2 * graph[4], parts):
        first, sampled, seen, count = ptr[head], ptr[head + 1] - ptr[head], 0, 0
        for turn in range(min(sampled, PROPOSERS)):
            ends = hidden_row(hidden, first + turn * sampled // min(sampled, PROPOSERS))
            seen = _propose(graph, ends, space, bodies, votes, seen)
        for i in range(seen):
            count = keep_best(merits, tried, count, votes[i], bodies[1][i, KEY])
        _sort(tried, count)
        for i in range(count * STEPS):
            shift = BITS * (STEPS - 1 - i % STEPS)
            steps[i] = (tried[i // STEPS] >> shift & 2**BITS - 1) - 1
        tallies.fill(0)
        for k in range(first, first + sampled):
            _try(graph, hidden_row(hidden, k), head, walk, steps, count, tallies)
        kept = 0
        for i in range(count):
            fired, suggested, right, chance = (
                tallies[i, 0],
                tallies[i, 1],
                tallies[i, 2],
                tallies[i, 3],
            )
            if right:
                merit = chance / (fired + UNSEEN) + right / (suggested + UNSEEN)
                kept = keep_best(merits, best, kept, merit * right**0.5, i)
        _sort(best, kept)
        for i in range(kept):
            rule = head * MOST_RULES + i
            for step in range(STEPS):
                out_body[STEPS * rule + step] = steps[STEPS * best[i] + step]
            for column in range(TALLIES):
                out_tallies[TALLIES * rule + column] = tallies[best[i], column]
        out_count[head] = kept


@helper
def _try(
    graph: Any, hidden: Any, head: int, walk: Any, steps: Any, count: int, tallies: Any
) -> None:
    _, levels, chance, counts, _ = walk
    known = run_of(graph, hidden, hidden[0], head)
    start_walk(walk, hidden[0])
    for rule in range(count):
        level, suggested, total, own = follow(graph, hidden, walk, steps, rule), 0, 0.0, 0.0
        for i in range(counts[level]):
            if not (known[1] and holds(graph, known, levels[level, i, KEY])):
                suggested, total = suggested + 1, total + chance[level, i]
                own += chance[level, i] * (levels[level, i, KEY] == hidden[1])
        if suggested:
            tallies[rule, FIRED] += 1
            tallies[rule, SUGGESTED] += suggested
            tallies[rule, RIGHT] += own > 0
            tallies[rule, CHANCE] += own / total


@helper
def _sort(values: Any, count: int) -> None:
    for i in range(1, count):
        while i and values[i - 1] > values[i]:
            values[i - 1], values[i], i = values[i], values[i - 1], i - 1
