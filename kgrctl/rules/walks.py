"""What the rule kernels share: small hash sets, and the walk that follows a rule's body.

Every step follows a bounded number of edges, so a hub costs no more than any other entity. A
hidden edge leaves no trace: a walk is exactly what it would be on the graph without that edge.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from ..graph.adjacency import Graph
from ..graph.hiding import NO_GAP
from ..kernels.cpu.launch import allocator, helper

STEPS = 3  # of the longest body
FAN_OUT = (32, 96, 256)  # edges that each step follows
WIDEST = max(FAN_OUT) + 1
# The columns of a set's members. The last four serve walks.
KEY, SLOT, PARENT, START, SIZE, GAP, COLUMNS = range(7)


def edges_of(graph: Graph) -> tuple[Tensor | int, ...]:
    """A kernel's first five arguments, which the helpers take as `graph`."""
    return graph.run_ptr, graph.run_start, graph.run_relation, graph.target, graph.relations


@helper
def hidden_row(hidden: Any, row: int) -> tuple[int, int, int, int]:
    """One row of `View.hidden`, which the helpers take as `hidden`."""
    return hidden[4 * row], hidden[4 * row + 1], hidden[4 * row + 2], hidden[4 * row + 3]


@helper
def inverse(graph: Any, relation: int) -> int:
    return relation - graph[4] if relation >= graph[4] else relation + graph[4]


@helper
def _search(values: Any, low: int, high: int, wanted: int) -> int:
    """The place of a value in an ascending stretch, or -1."""
    size = high - low
    if size <= 0:
        return -1
    while size > 1:
        half = size >> 1
        low, size = (low + half if values[low + half] <= wanted else low), size - half
    return low if values[low] == wanted else -1


@helper
def visible(graph: Any, hidden: Any, x: int, run: int) -> tuple[int, int, int]:
    """One of x's runs: its first edge, its visible edges, and the hidden one or `NO_GAP`."""
    _, run_start, run_relation, target, _ = graph
    start, end, gap = run_start[run], run_start[run + 1], -1
    subject, answer, forward, backward = hidden
    if x == subject and run_relation[run] == forward:
        gap = _search(target, start, end, answer)
    elif x == answer and run_relation[run] == backward:
        gap = _search(target, start, end, subject)
    return start, end - start - (gap >= 0), gap if gap >= 0 else NO_GAP


@helper
def run_of(graph: Any, hidden: Any, x: int, relation: int) -> tuple[int, int, int]:
    """The same for x's run of a relation, which may have no edges."""
    run = _search(graph[2], graph[0][x], graph[0][x + 1] - 1, relation)
    return visible(graph, hidden, x, run) if run >= 0 else (0, 0, NO_GAP)


@helper
def holds(graph: Any, run: Any, y: int) -> bool:
    start, size, gap = run
    edge = _search(graph[3], start, start + size + (gap != NO_GAP), y)
    return edge >= 0 and edge != gap


@helper
def pick(graph: Any, run: Any, turn: int, taken: int, salt: int) -> int:
    """The target of one of `taken` evenly spaced edges of a run. The salt shifts them all."""
    start, size, gap = run
    if taken < size:
        turn = (turn * size + ((salt * 0x9E3779B1 >> 8 & 0xFFFFFF) * size >> 24)) // taken
    return graph[3][start + turn + (start + turn >= gap)]


@allocator
def new_set(capacity: int, slots: int) -> tuple[Any, Any]:
    """A table, whose slots are a power of two, and members. A count of 0 empties the set."""
    return np.zeros(slots, np.uint32), np.zeros((capacity + 1, COLUMNS), np.int64)


@helper
def place(table: Any, members: Any, count: int, key: int) -> int:
    """The key's place among the members. If that is `count`, raising the count adds the key."""
    slot = (key * 0x2545F4914F6CDD1D >> 36) & (len(table) - 1)
    while True:
        i = table[np.uint64(slot)]
        if i >= count or members[i, SLOT] != slot:
            table[np.uint64(slot)], members[count, KEY], members[count, SLOT] = count, key, slot
            return count
        if members[i, KEY] == key:
            return int(i)
        slot = (slot + 1) & (len(table) - 1)


@helper
def keep_best(merits: Any, chosen: Any, count: int, merit: float, item: int) -> int:
    """Insert an item among the best so far, after its equals. It returns their new number."""
    i = min(count, len(chosen) - 1)
    if count > i and merit <= merits[i]:
        return count
    while i and merits[i - 1] < merit:
        merits[i], chosen[i], i = merits[i - 1], chosen[i - 1], i - 1
    merits[i], chosen[i] = merit, item
    return min(count + 1, len(chosen))


@allocator
def new_walk() -> Any:
    """A table; and for each step its entities, their chances, their number and its relation."""
    levels = np.zeros((STEPS + 1, WIDEST, COLUMNS), np.int64)
    counts, taken = np.zeros(STEPS + 1, np.int64), np.zeros(STEPS + 1, np.int64)
    return np.zeros(2048, np.uint32), levels, np.zeros((STEPS + 1, WIDEST)), counts, taken


@helper
def start_walk(walk: Any, subject: int) -> None:
    _, levels, chance, counts, taken = walk
    levels[0, 0, KEY], levels[0, 0, PARENT], chance[0, 0] = subject, -1, 1
    counts[0], taken[0] = 1, -1


@helper
def follow(graph: Any, hidden: Any, walk: Any, bodies: Any, rule: int) -> int:
    """Find the ends of a body's paths that visit no entity twice, and return their level.

    Steps that the last body shares with this one are not taken again.
    """
    table, levels, chance, counts, taken = walk
    subject, step = levels[0, 0, KEY], 0
    while step < STEPS and bodies[STEPS * rule + step] >= 0:
        relation, step = bodies[STEPS * rule + step], step + 1
        if taken[step - 1] == relation:
            continue
        taken[step - 1], taken[step] = relation, -1
        here, there, edges, alive, count = levels[step - 1], levels[step], 0, 0, 0
        for i in range(counts[step - 1]):
            run = run_of(graph, hidden, here[i, KEY], relation)
            here[i, START], here[i, SIZE], here[i, GAP] = run
            edges, alive = edges + run[1], alive + (run[1] > 0)
        share = edges if edges <= FAN_OUT[step - 1] else FAN_OUT[step - 1] // alive
        for i in range(counts[step - 1]):
            x, run = here[i, KEY], (here[i, START], here[i, SIZE], here[i, GAP])
            turns = min(run[1], share)
            for turn in range(turns):
                y = pick(graph, run, turn, turns, x + subject)
                if y != subject and y != x and y != here[i, PARENT]:
                    j = place(table, there, count, y)
                    if j == count:
                        there[j, PARENT], chance[step, j], count = x, 0, count + 1
                    else:  # whichever entity comes next, some path to it avoids that one
                        there[j, PARENT] = -1
                    chance[step, j] += chance[step - 1, i] / turns
        counts[step] = count
    return step
