"""The paths by which rules lead from a subject to one answer."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..graph.adjacency import Graph
from ..kernels.cpu.launch import helper, kernel
from .mining import Rules
from .walks import KEY, STEPS, edges_of, follow, hidden_row, holds, new_walk, run_of, start_walk

Step = tuple[int, int, int]


def ground(
    graph: Graph, rules: Rules, triple: Step, hidden: Tensor
) -> list[tuple[int, list[Step]]]:
    """Each rule that suggests a directed triple, with one of its paths; most confident first."""
    subject, relation, answer = triple
    first, last = rules.ptr[relation : relation + 2].tolist()
    entities = torch.full((last - first, STEPS + 1), -1)
    _ground(
        *edges_of(graph), hidden, rules.body[first:last], last - first, subject, answer, entities
    )
    order = rules.confidence[first:last].argsort(descending=True, stable=True).tolist()
    paths, bodies = entities.tolist(), rules.body[first:last].tolist()
    return [
        (
            first + i,
            [step for step in zip(paths[i], bodies[i], paths[i][1:], strict=False) if step[1] >= 0],
        )
        for i in order
        if paths[i][0] >= 0
    ]


@helper
def _leads(graph: Any, hidden: Any, x: int, relation: int, y: int) -> bool:
    return x != y and holds(graph, run_of(graph, hidden, x, relation), y)


@kernel
def _ground(args: Any, part: int, parts: int) -> None:
    graph, (rows, bodies, count, subject, answer, out) = args[0][:5], args[0][5:]
    walk, hidden = new_walk(), hidden_row(rows, 0)
    _, levels, _, counts, _ = walk
    start_walk(walk, subject)
    for rule in range(part, count, parts):
        length, path = follow(graph, hidden, walk, bodies, rule), (STEPS + 1) * rule
        reached = False
        for i in range(counts[length]):
            reached |= levels[length, i, KEY] == answer
        # From the answer back: the last entity on the way, and any before it.
        for i in range(counts[length - 1] * reached):
            y = levels[length - 1, i, KEY]
            if not _leads(graph, hidden, y, bodies[STEPS * rule + length - 1], answer):
                continue
            for j in range(counts[1] if length == STEPS else 1):
                x = levels[min(1, length - 1), j, KEY]
                if length < STEPS or (
                    x != answer and _leads(graph, hidden, x, bodies[STEPS * rule + 1], y)
                ):
                    out[path + 1], out[path + length - 1] = x, y
                    out[path], out[path + length] = subject, answer
                    break
            if out[path] >= 0:
                break
