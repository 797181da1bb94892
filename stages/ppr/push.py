"""Forward push (Andersen, Chung and Lang, 2006), one subject to a thread at a time.

An entity is pushed while its residual mass is at least `tolerance` times its degree, so a subject
costs about 1 / tolerance edges however large the graph is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph
from kgrctl.graph.pagerank import CONTINUE
from kgrctl.kernels.cpu.launch import kernel, threads


@kernel
def _push(args: Any, part: int, parts: int) -> None:
    """Per part: `state` holds each entity's residual and threshold side by side, `estimate` its
    score; `queue` is a ring; `touched` lists what to clear. Results go to `found` and `scores`."""
    (
        ptr, target, entities, first, subjects, state, estimate, queue, touched,
        room, found, scores, counts,
    ) = args[0]  # fmt: skip
    base = part * entities
    for row in range(part, subjects, parts):
        subject, head, waiting, seen, pushed = first + row, 0, 1, 1, 0
        state[2 * (base + subject)], queue[base], touched[base] = 1, subject, subject
        while waiting:
            x = queue[base + head]
            head, waiting = head + 1 if head + 1 < entities else 0, waiting - 1
            mass, degree = state[2 * (base + x)], ptr[x + 1] - ptr[x] - 1
            state[2 * (base + x)] = 1e-30  # not 0, which means untouched
            if estimate[base + x] == 0 and pushed < room:
                found[row * room + pushed] = x
                pushed += 1
            estimate[base + x] += (1 - CONTINUE) * mass if degree else mass
            if mass < state[2 * (base + x) + 1]:  # the subject is a hub: too little to pass on
                continue
            moved = CONTINUE * mass / degree
            for edge in range(ptr[x], ptr[x] + degree):  # its self-loop comes last
                y = target[edge]
                before, threshold = state[2 * (base + y)], state[2 * (base + y) + 1]
                state[2 * (base + y)] = before + moved
                if before == 0:
                    touched[base + seen] = y
                    seen += 1
                if before < threshold <= state[2 * (base + y)]:
                    tail = head + waiting
                    queue[base + (tail if tail < entities else tail - entities)] = y
                    waiting += 1
        for i in range(pushed):
            scores[row * room + i] = estimate[base + found[row * room + i]]
        for i in range(seen):
            state[2 * (base + touched[base + i])] = estimate[base + touched[base + i]] = 0
        counts[row] = pushed


def pusher(
    graph: Graph, tolerance: float
) -> tuple[Callable[[int, int], tuple[Tensor, Tensor]], int]:
    """A function from a range of subjects to their padded entities and scores, and their width."""
    entities, parts = graph.entities, threads()
    state = torch.zeros(parts, entities, 2)
    state[:, :, 1] = tolerance * (graph.ptr.diff() - 1)
    lists = torch.empty(2, parts * entities, dtype=torch.int32)
    scratch = state.view(-1), torch.zeros(parts * entities), *lists
    room = min(entities, int(1 / ((1 - CONTINUE) * tolerance)) + 1)  # each push settles that much

    def push(first: int, count: int) -> tuple[Tensor, Tensor]:
        found, scores = torch.empty(count, room, dtype=torch.int32), torch.empty(count, room)
        counts = torch.empty(count, dtype=torch.int64)
        outputs = room, found, scores.view(-1), counts
        _push(graph.ptr, graph.target, entities, first, count, *scratch, *outputs)
        used = torch.arange(int(counts.max())) < counts[:, None]
        return found[:, : used.shape[1]].where(used, 0), scores[:, : used.shape[1]].where(used, 0)

    return push, room
