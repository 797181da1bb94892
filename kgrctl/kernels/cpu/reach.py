"""`Kernels.reach` on a CPU. A thread takes one query at a time, with a hash table of its own.

While it works, a query's nodes have *local ids*: first the kept rows, then the new nodes in the
order of their discovery. `_follow` writes each query's results to a stretch that is long enough
for the worst case, and `_gather` closes the gaps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numba import float32
from torch import Tensor

from ...graph.adjacency import Graph, offsets
from ...graph.frontier import Nodes
from ...graph.hiding import NO_GAP, Links, View
from ..spec import CONTINUE, FAVOUR, OCTAVE_BITS, Reached, Walk
from .launch import helper, kernel, owns, threads
from .simd import maximum, sigmoid, total

GRADES = 2 ** (8 + OCTAVE_BITS)
ROW, RELATION, START, SIZE, GAP, EACH, FIELDS = range(7)  # of a run, in scratch space
LOW = 2**31 - 1


def reach(view: View[Graph], kept: Nodes, active: Tensor, walk: Walk) -> Reached:
    graph, limits, parts = view.graph, walk.limits, threads()
    batch = kept.queries, kept.ptr, kept.entity, active
    runs, edges = torch.zeros(2, kept.queries, dtype=torch.int64)
    _measure(*batch, graph.ptr, graph.run_ptr, runs, edges)
    edges = edges.minimum(kept.counts + limits.edges)
    found = edges.clamp(max=graph.entities)
    most_runs, most_nodes = int(runs.max()), int((kept.counts + found).max())
    slots = 2 ** (3 * most_nodes // 2).bit_length()
    link_room, new_room = offsets(edges), offsets(found.clamp(max=limits.shortlist))

    def space(size: Tensor | int, kind: torch.dtype = torch.int64) -> Tensor:
        return torch.empty(int(size), dtype=kind)

    each_part = FIELDS * most_runs + 5 * most_nodes + GRADES
    table = torch.zeros(parts * slots, dtype=torch.int64)
    scratch = space(parts * each_part), each_part, most_runs, most_nodes, table, slots
    links = link_room, space(link_room[-1], torch.int32), space(link_room[-1], torch.int32)
    new = new_room, space(new_room[-1]), space(new_room[-1])
    counts, new_counts, mass = (
        torch.zeros(size, dtype=torch.int64) for size in (len(kept), kept.queries, len(kept))
    )
    guide = (
        [t.detach().contiguous() for t in walk.guide[1:4]]
        if walk.guide
        else [torch.empty(1, 1)] * 3
    )
    guided = bool(walk.guide), guide[0], guide[1], guide[2].view(1, -1)
    adjacency = graph.run_ptr, graph.run_start, graph.run_relation, graph.target, graph.loop
    hiding, given = (view.hidden, view.gaps), (walk.mass.contiguous(), *limits, *guided)
    _follow(*batch, *adjacency, *hiding, *given, *scratch, *links, *new, counts, new_counts, mass)

    ptr, new_ptr = offsets(counts), offsets(new_counts)
    nodes = Nodes(space(new_ptr[-1]), new_ptr)
    packed = ptr, space(ptr[-1], torch.int32), space(ptr[-1], torch.int32)
    mass = torch.cat([mass, space(len(nodes))])
    _gather(kept.queries, kept.ptr, *links, *new, *packed, new_ptr, nodes.entity, mass)
    return Reached(nodes, Links.among(kept, nodes, graph.relations, *packed), mass)


@kernel
def _measure(args: Any, part: int, parts: int) -> None:
    queries, ptr, entity, active, first, run_ptr, runs, edges = args[0]
    for q in range(queries):
        if active[q] and owns(ptr, queries, q, part, parts):
            run_count, edge_count = 0, 0
            for row in range(ptr[q], ptr[q + 1]):
                x = entity[row]
                run_count += run_ptr[x + 1] - run_ptr[x]
                edge_count += first[x + 1] - first[x]
            runs[q], edges[q] = run_count, edge_count


@helper
def _bits(mass: int) -> Any:
    """Those of a float32, which are in the order of its values."""
    return np.int64(np.float32(mass).view(np.int32))


@helper
def _slot(table: Any, base: int, slots: int, entity: int) -> int:
    """Where the table has the entity, or would put it. An entry is (entity + 1, local id)."""
    slot = (entity * 0x9E3779B1 >> 15) & (slots - 1)
    while table[base + slot] and table[base + slot] >> 32 != entity + 1:
        slot = (slot + 1) & (slots - 1)
    return base + slot


@helper
def _cut(space: Any, keys: int, count: int, wanted: int) -> int:
    """A value that exactly the wanted number of the distinct keys reach."""
    cut = 0
    for bit in range(61, -1, -1):
        trial, reaching = cut + (1 << bit), 0
        for i in range(count):
            reaching += space[np.uint64(keys + i)] >= trial
        if reaching >= wanted:
            cut = trial
        if reaching == wanted:
            break
    return cut


@helper
def _sort(space: Any, values: int, spare: int, tally: int, count: int, largest: int) -> int:
    """Radix sort by the bits above the 32nd. It returns where the result lies."""
    shift = 32
    while largest >> (shift - 32):
        for digit in range(257):
            space[tally + digit] = 0
        for i in range(count):
            space[tally + 1 + (space[values + i] >> shift & 255)] += 1
        for digit in range(256):
            space[tally + digit + 1] += space[tally + digit]
        for i in range(count):
            digit = tally + (space[values + i] >> shift & 255)
            space[spare + space[digit]] = space[values + i]
            space[digit] += 1
        values, spare, shift = spare, values, shift + 8
    return values


@kernel
def _follow(args: Any, part: int, parts: int) -> None:
    (
        queries, ptr, entity, active, run_ptr, run_start, run_relation, target, loop, hidden, gaps,
        mass, budget, fan_out, shortlist, guided, keys, context, attention,
        space, each_part, most_runs, most_nodes, table, slots,
        link_room, link_relation, link_target, new_room, new_entity, new_mass,
        link_counts, new_counts, kept_mass,
    ) = args[0]  # fmt: skip
    runs, base = part * each_part, part * slots
    # By local id: the place in the table, the mass that arrived, and the id after the shortlist.
    slot_of = runs + FIELDS * most_runs
    arrived, final = slot_of + most_nodes, slot_of + 2 * most_nodes
    listed, spare, tally = (final + most_nodes, final + 2 * most_nodes, final + 3 * most_nodes)
    for q in range(queries):
        if not (active[q] and owns(link_room, queries, q, part, parts)):
            continue
        # List the runs, each with the mass on one of its edges, and tally the edges by grade.
        for grade in range(GRADES):
            space[tally + grade] = 0
        end, old = runs, ptr[q + 1] - ptr[q]
        for row in range(ptr[q], ptr[q + 1]):
            x, begin, appeals = entity[row], end, 0
            side = 0 if x == hidden[4 * q] else 1 if x == hidden[4 * q + 1] else -1
            for run in range(run_ptr[x], run_ptr[x + 1] - 1):
                r = run_relation[run]
                gap = NO_GAP if side < 0 else gaps[(2 * q + side) * (loop + 1) + r]
                size = appeal = run_start[run + 1] - run_start[run] - (gap != NO_GAP)
                if not size:
                    continue
                if guided:
                    inner = maximum(keys[row] + context[q * (loop + 1) + r], 0)
                    alpha = sigmoid(total(inner * attention[0]))
                    favour = float32(FAVOUR) * alpha * math.sqrt(float32(size))
                    appeal = 1 + (int(favour) if favour > 0 else 0)
                space[end + ROW], space[end + RELATION], space[end + GAP] = row, r, gap
                space[end + START], space[end + SIZE] = run_start[run], size
                space[end + EACH] = appeal
                end, appeals = end + FIELDS, appeals + appeal
            moving = int(mass[row] * CONTINUE)
            for run in range(begin, end, FIELDS):
                size = space[run + SIZE]
                each = space[run + EACH] = moving * space[run + EACH] // (appeals * size)
                space[tally + (_bits(each) >> (23 - OCTAVE_BITS))] += min(size, fan_out)
            slot = space[slot_of + row - ptr[q]] = _slot(table, base, slots, x)
            table[slot], space[arrived + row - ptr[q]] = (x + 1) << 32 | (row - ptr[q]), 0
        last_grade, left = GRADES - 1, budget
        while last_grade and space[tally + last_grade] <= left:
            last_grade, left = last_grade - 1, left - space[tally + last_grade]

        # Follow them. Each row's links end with its self-loop.
        link, nodes, run = link_room[q], old, runs
        for row in range(ptr[q], ptr[q + 1]):
            while run < end and space[run + ROW] == row:
                each, size, start = space[run + EACH], space[run + SIZE], space[run + START]
                r, gap = space[run + RELATION], space[run + GAP]
                grade, run = _bits(each) >> (23 - OCTAVE_BITS), run + FIELDS
                taken = min(size, fan_out) if grade >= last_grade else 0
                if grade == last_grade:
                    taken = min(taken, left)
                    left -= taken
                for turn in range(taken):
                    edge = start + (turn if taken == size else turn * size // taken)
                    y = target[edge + (edge >= gap)]
                    slot = _slot(table, base, slots, y)
                    if not table[slot]:
                        table[slot] = (y + 1) << 32 | nodes
                        space[slot_of + nodes], space[arrived + nodes] = slot, 0
                        nodes += 1
                    local = table[slot] & LOW
                    space[arrived + local] += each
                    link_relation[link], link_target[link] = r, local
                    link += 1
            link_relation[link], link_target[link] = loop, row - ptr[q]
            link += 1

        # Shortlist the new nodes by their mass, then by their ids, and sort them by their ids.
        cut, count, largest = 0, 0, 0
        for local in range(old, nodes):
            y = (table[space[slot_of + local]] >> 32) - 1
            space[spare + local] = _bits(space[arrived + local]) << 31 | (LOW - y)
        if nodes - old > shortlist:
            cut = _cut(space, spare + old, nodes - old, shortlist)
        for local in range(nodes):
            table[space[slot_of + local]], space[final + local] = 0, local if local < old else -1
            if local < old:
                kept_mass[ptr[q] + local] = space[arrived + local]
            elif space[spare + local] >= cut:
                y = LOW - (space[spare + local] & LOW)
                space[listed + count], count, largest = y << 32 | local, count + 1, largest | y
        ordered, new_counts[q] = _sort(space, listed, spare, tally, count, largest), count
        for i in range(count):
            local = space[ordered + i] & LOW
            new_entity[new_room[q] + i] = space[ordered + i] >> 32
            new_mass[new_room[q] + i], space[final + local] = space[arrived + local], old + i

        # Drop the links to the others.
        row, written = ptr[q], link_room[q]
        begin = written
        for i in range(link_room[q], link):
            r, local = link_relation[i], space[final + link_target[i]]
            link_relation[written], link_target[written] = r, local
            written += local >= 0
            if r == loop:
                link_counts[row], row, begin = written - begin, row + 1, written


@kernel
def _gather(args: Any, part: int, parts: int) -> None:
    (
        queries, ptr, link_room, link_relation, link_target, new_room, new_entity, new_mass,
        link_ptr, relation, target, new_ptr, entity, mass,
    ) = args[0]  # fmt: skip
    for q in range(queries):
        if not owns(link_room, queries, q, part, parts):
            continue
        old, first = ptr[q + 1] - ptr[q], link_ptr[ptr[q]]
        kept_from, new_from, room = ptr[q], ptr[queries] + new_ptr[q], link_room[q]
        for i in range(link_ptr[ptr[q + 1]] - first):
            local = link_target[room + i]
            relation[first + i] = link_relation[room + i]
            target[first + i] = kept_from + local if local < old else new_from + local - old
        for i in range(new_ptr[q + 1] - new_ptr[q]):
            entity[new_ptr[q] + i] = new_entity[new_room[q] + i]
            mass[new_from + i] = new_mass[new_room[q] + i]
