"""What the rules and the graph's analogies say for each query's likeliest answers.

An *analogy* is a rule with a constant. Either entities that share one of the subject's edges have
this answer, or the candidate shares an edge with the subject's known answers.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..graph.adjacency import Graph
from ..kernels.cpu.launch import helper, kernel
from .mining import CHANCE, FIRED, RIGHT, SUGGESTED, TALLIES, UNSEEN, Rules
from .walks import (
    KEY,
    PARENT,
    WIDEST,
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

# For each length of body: the best and the summed confidence; and the same for the chance that the
# rule finds the answer, shared among its ends as a walk would.
BY_LENGTH = 4
# Over all rules: the best mean chance of a walk, and a cautious confidence. Then the analogies.
PRECISION, CAUTIOUS, SUBJECTS, ANSWERS, SIGNS = 12, 13, 14, 18, 20
MOST_CANDIDATES = 1536
SUBJECT_EDGES, PEERS, PEER_ANSWERS = 32, 32, 8  # followed for analogies between subjects
KNOWN, KNOWN_EDGES, LIKES = 16, 24, 64  # and between answers


class Evidence(NamedTuple):
    entity: Tensor  # [B, K], best first, then -1. It has no known answer, and not the subject.
    signs: Tensor  # [B, K, SIGNS], none of them negative


def gather(
    graph: Graph, rules: Rules, queries: Tensor, hidden: Tensor, most: int, analogies: bool = True
) -> Evidence:
    """`queries` is [B, 2], and `hidden` is as in `View`. All are on the CPU."""
    found = Evidence(torch.full((len(queries), most), -1), torch.zeros(len(queries), most, SIGNS))
    mined = rules.ptr, rules.body, rules.tallies.view(-1)
    asked = queries.contiguous(), len(queries), hidden.contiguous()
    _gather(*edges_of(graph), *mined, *asked, analogies, most, found.entity, found.signs.view(-1))
    return found


@helper
def _candidate(graph: Any, known: Any, pool: Any, y: int) -> int:
    """The entity's row of signs; or -1 if it is a known answer, or if there is no more room."""
    table, members, signs, count = pool
    i = place(table, members, count[0], y)
    if i == count[0]:
        if i == MOST_CANDIDATES:
            return -1
        members[i, PARENT] = -1 if known[1] and holds(graph, known, y) else i
        count[0] += 1
        for column in range(SIGNS):
            signs[i, column] = 0
    return members[i, PARENT]


@helper
def _note(signs: Any, row: int, column: int, value: float) -> None:
    """Keep the largest value in a column, and the sum in the next."""
    signs[row, column] = max(signs[row, column], value)
    signs[row, column + 1] += value


@helper
def _by_rule(
    graph: Any, known: Any, pool: Any, walk: Any, level: int, tally: Any, rows: Any
) -> None:
    (_, levels, chance, counts, _), signs, total = walk, pool[2], 0.0
    for i in range(counts[level]):
        rows[i] = _candidate(graph, known, pool, levels[level, i, KEY])
        total += chance[level, i] * (rows[i] >= 0)
    fired, suggested, right, walked = tally
    confidence, recall = right / (suggested + UNSEEN), right / (fired + UNSEEN) / total
    precision, cautious = walked / (fired + UNSEEN), (right - 1) / (suggested + 5 * UNSEEN)
    for i in range(counts[level]):
        row = rows[i]
        if row >= 0:
            _note(signs, row, BY_LENGTH * (level - 1), confidence)
            _note(signs, row, BY_LENGTH * (level - 1) + 2, recall * chance[level, i])
            signs[row, PRECISION] = max(signs[row, PRECISION], precision)
            signs[row, CAUTIOUS] = max(signs[row, CAUTIOUS], cautious)


@helper
def _some_edges(graph: Any, hidden: Any, x: int, most: int, out: Any) -> int:
    """List at most so many of x's edges as (relation, target), from its first runs."""
    first, last, runs, count = graph[0][x], graph[0][x + 1] - 1, 0, 0
    for at in range(first, min(last, first + most + 1)):
        runs += visible(graph, hidden, x, at)[1] > 0
    runs = min(runs, most)
    while runs:
        run = visible(graph, hidden, x, first)
        turns = min(run[1], (most - count) // runs)
        for turn in range(turns):
            out[count + turn, 0] = graph[2][first]
            out[count + turn, 1] = pick(graph, run, turn, turns, x)
        first, runs, count = first + 1, runs - (turns > 0), count + turns
    return count


@helper
def _by_subjects(graph: Any, hidden: Any, query: Any, known: Any, pool: Any, spare: Any) -> None:
    (subject, relation), signs, (table, members, sums, edges) = query, pool[2], spare
    listed = _some_edges(graph, hidden, subject, SUBJECT_EDGES, edges)
    for e in range(listed):
        peers = run_of(graph, hidden, edges[e, 1], inverse(graph, edges[e, 0]))
        asked, answering, count = min(peers[1], PEERS), 0, 0
        for turn in range(asked):
            peer = pick(graph, peers, turn, asked, subject)
            answers = run_of(graph, hidden, peer, relation)
            taken = min(answers[1], PEER_ANSWERS) * (peer != subject)
            answering += taken > 0
            for k in range(taken):
                i = place(table, members, count, pick(graph, answers, k, taken, peer))
                if i == count:
                    sums[i, 0], sums[i, 1], count = 0, 0, count + 1
                sums[i, 0], sums[i, 1] = sums[i, 0] + 1, sums[i, 1] + 1 / taken
        for i in range(count):
            y = members[i, KEY]
            row = -1 if y == subject else _candidate(graph, known, pool, y)
            if row >= 0:
                confidence = sums[i, 0] / (answering + UNSEEN)
                signs[row, SUBJECTS] = max(signs[row, SUBJECTS], confidence)
                signs[row, SUBJECTS + 1] += confidence**2
                signs[row, SUBJECTS + 2] += sums[i, 1] / (answering + 1) / listed
                signs[row, SUBJECTS + 3] += sums[i, 1] / peers[1]


@helper
def _by_answers(graph: Any, hidden: Any, query: Any, known: Any, pool: Any, spare: Any) -> None:
    (subject, _), (table, members, sums, edges) = query, spare
    taken, count = min(known[1], KNOWN), 0
    for turn in range(taken):
        answer = pick(graph, known, turn, taken, subject)
        for e in range(_some_edges(graph, hidden, answer, KNOWN_EDGES, edges)):
            if edges[e, 1] != subject:
                i = place(table, members, count, edges[e, 0] << 31 | edges[e, 1])
                sums[i, 0], count = 1 + (sums[i, 0] if i < count else 0), max(count, i + 1)
    for i in range(count):
        relation, shared = members[i, KEY] >> 31, members[i, KEY] & 2**31 - 1
        likes = run_of(graph, hidden, shared, inverse(graph, relation))
        confidence = min((1 + (sums[i, 0] - 1) * known[1] / taken) / (likes[1] + UNSEEN), 1)
        turns = min(likes[1], LIKES) * (confidence * LIKES > 1)
        for turn in range(turns):
            y = pick(graph, likes, turn, turns, subject)
            row = -1 if y == subject else _candidate(graph, known, pool, y)
            if row >= 0:
                _note(pool[2], row, ANSWERS, confidence)


@kernel
def _gather(args: Any, part: int, parts: int) -> None:
    graph, (ptr, bodies, tallies) = args[0][:5], args[0][5:8]
    queries, size, all_hidden, analogies, most, out_entity, out_signs = args[0][8:]
    signs, count = np.zeros((MOST_CANDIDATES, SIGNS), np.float32), np.zeros(1, np.int64)
    pool = (*new_set(MOST_CANDIDATES, 2**13), signs, count)
    room = max(PEERS * PEER_ANSWERS, KNOWN * KNOWN_EDGES)
    spare = (*new_set(room, 2**11), np.zeros((room, 2)), np.zeros((SUBJECT_EDGES, 2), np.int64))
    walk, rows = new_walk(), np.zeros(WIDEST, np.int64)
    merits, best = np.zeros(most), np.zeros(most, np.int64)
    for q in range(part, size, parts):
        query, hidden = (queries[2 * q], queries[2 * q + 1]), hidden_row(all_hidden, q)
        known, count[0], kept = run_of(graph, hidden, query[0], query[1]), 0, 0
        start_walk(walk, query[0])
        for rule in range(ptr[query[1]], ptr[query[1] + 1]):
            k = TALLIES * rule
            tally = (
                tallies[k + FIRED],
                tallies[k + SUGGESTED],
                tallies[k + RIGHT],
                tallies[k + CHANCE],
            )
            _by_rule(
                graph, known, pool, walk, follow(graph, hidden, walk, bodies, rule), tally, rows
            )
        if analogies:
            _by_subjects(graph, hidden, query, known, pool, spare)
            _by_answers(graph, hidden, query, known, pool, spare)
        for i in range(count[0]):
            if pool[1][i, PARENT] >= 0:
                merit = (
                    signs[i, SUBJECTS + 1] + signs[i, SUBJECTS + 2] + 0.2 * signs[i, ANSWERS + 1]
                )
                for column in range(0, PRECISION, 2):
                    merit += signs[i, column] + 0.3 * signs[i, column + 1]
                kept = keep_best(merits, best, kept, merit, i)
        for i in range(kept):
            out_entity[q * most + i] = pool[1][best[i], KEY]
            for column in range(SIGNS):
                out_signs[(q * most + i) * SIGNS + column] = signs[best[i], column]
