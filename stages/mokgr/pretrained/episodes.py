"""An episode is a small graph, with triples that are held out of it to be asked for.

Its edges, statistics and rules all come from the rest, so nothing can leak.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError

from .generated import between, generate, with_planted_rules

PLANTED = 0.1  # the share of real graphs that get further relations
TREE_LIKE, UNEVEN = 0.35, 0.3  # shares of the splits; see `_held_out`
ATTEMPTS = 200
TRIPLES = 1000, 30_000
FEWEST_QUERIES = 64


def episode(draw: Generator, sources: Sequence[NDArray], generated: float) -> Dataset:
    """Its `valid` triples are the ones to ask for. A share of the graphs is `generated`."""
    made_up = draw.random() < generated
    for _ in range(ATTEMPTS):
        triples = (
            generate(draw) if made_up else sample(draw, sources[int(draw.integers(len(sources)))])
        )
        if len(triples) < FEWEST_QUERIES:
            continue
        if not made_up and draw.random() < PLANTED:
            triples = with_planted_rules(draw, _renumbered(triples))
        if 2 * len((found := _split(draw, triples)).valid) >= FEWEST_QUERIES:
            return found
    raise UserError("These graphs are too small to pretrain on. Each needs a few hundred triples.")


def sample(draw: Generator, triples: NDArray) -> NDArray:
    """A part of a graph, grown from a few entities, with some of its relations and edges."""
    wanted, entities = between(draw, *TRIPLES), int(triples[:, ::2].max()) + 1
    kept = draw.random(len(triples)) < between(draw, 0.15, 1.6)
    if draw.random() < 0.7:
        kept &= (draw.random(triples[:, 1].max() + 1) < draw.uniform(0.15, 1))[triples[:, 1]]
    head, relation, tail = np.ascontiguousarray(triples[kept].T)
    if not len(head):
        return triples[:0]
    here, there = np.append(head, tail), np.append(tail, head)
    chance = between(draw, 2, 30) / np.bincount(here, minlength=entities).clip(min=1)
    inside, starts = np.zeros(entities, bool), int(between(draw, 1, 40))
    for _ in range(40):
        inside[here[draw.integers(len(here), size=starts)]] = True
        (leaving,) = inside[here].nonzero()
        within = inside[there[leaving]]
        if within.sum() >= 2 * min(wanted, 0.8 * len(head)):
            break
        leaving = leaving[~within]
        new = there[leaving[draw.random(len(leaving)) < chance[here[leaving]]]]
        inside[draw.permutation(new)[: max(30, inside.sum() // 2)]] = True
    return np.stack([head, relation, tail], 1)[inside[head] & inside[tail]]


def _renumbered(triples: NDArray) -> NDArray:
    ends, relation = (
        np.unique(x, return_inverse=True)[1] for x in (triples[:, ::2], triples[:, 1])
    )
    return np.stack([ends.reshape(-1, 2)[:, 0], relation, ends.reshape(-1, 2)[:, 1]], 1)


def _held_out(draw: Generator, triples: NDArray, entities: int) -> NDArray:
    """Graphs lack facts in different ways: at random, more of some relations than of others, or
    mostly those that would close a cycle, if redundant facts were never entered."""
    tree_like = draw.random() < TREE_LIKE
    share = np.full(
        triples[:, 1].max() + 1, draw.uniform(0.2, 0.95) if tree_like else between(draw, 0.06, 0.4)
    )
    if draw.random() < UNEVEN:
        share = share ** draw.lognormal(0, 0.6, len(share))
    held = draw.random(len(triples)) < share[triples[:, 1]]
    if tree_like:
        ends = np.sort(triples[:, ::2])
        first = np.unique(ends @ [entities, 1], return_index=True)[1]
        pairs = sparse.csr_array(
            (first + 1.0, ends[first].T.astype(np.int32)), (entities, entities)
        )
        held[minimum_spanning_tree(pairs).data.astype(int) - 1] = False
    return held


def _split(draw: Generator, triples: NDArray) -> Dataset:
    """Names that only held-out triples would have stay in the graph, or are dropped with them."""
    triples = _renumbered(draw.permutation(triples))
    entities = int(triples[:, ::2].max()) + 1
    held = _held_out(draw, triples, entities)
    lost = np.bincount(triples[~held, ::2].ravel(), minlength=entities) == 0
    new = np.bincount(triples[~held, 1], minlength=triples[:, 1].max() + 1) == 0
    unseen = held & (lost[triples[:, ::2]].any(1) | new[triples[:, 1]])
    kept = ~unseen | (draw.random() < 0.5)
    triples, held = _renumbered(triples[kept]), (held & ~unseen)[kept]
    entities, relations = int(triples[:, ::2].max()) + 1, int(triples[:, 1].max()) + 1
    triples[:, ::2] = draw.permutation(entities)[triples[:, ::2]]  # ids must say nothing
    train, valid = torch.from_numpy(triples[~held]), torch.from_numpy(triples[held])
    return Dataset(entities, relations, train, valid, valid[:0])
