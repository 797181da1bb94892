"""Hold triples out of training, or thin training, without leaks and without losing a name.

Triples are [T, 3] arrays of distinct ids. Results are masks or indices into them.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from kgrctl.errors import UserError

MOST_HELD_OUT = 20_000  # triples in a split that we make; more would only slow evaluation


def pair_keys(first: NDArray, second: NDArray) -> NDArray:
    return first.astype(np.int64) << 32 | second


def mirror_groups(triples: NDArray) -> NDArray:
    """A group number for each triple. Triples that join two entities in both directions, such as
    married(a, b) and married(b, a), share one: either would give the other away."""
    head, _, tail = triples.T
    there, back = pair_keys(head, tail), pair_keys(tail, head)
    pairs, pair = np.unique(np.minimum(there, back), return_inverse=True)
    ways = [np.bincount(pair[way], minlength=len(pairs)) > 0 for way in (head < tail, head > tail)]
    return np.where((ways[0] & ways[1])[pair], pair, len(pairs) + np.arange(len(triples)))


def hold_out(triples: NDArray, splits: int, share: float, seed: int) -> NDArray:
    """Each triple's split: 0 is train. Every entity and relation keeps a training triple."""
    group = mirror_groups(triples)
    turn = np.random.default_rng(seed).permutation(group.max() + 1)[group]
    protected = np.zeros(turn.max() + 1, dtype=bool)  # for each name, its group that comes last
    for names in (triples[:, ::2], triples[:, 1:2]):
        last = np.full(names.max() + 1, -1)
        np.maximum.at(last, names.ravel(), turn.repeat(names.shape[1]))
        protected[last[last >= 0]] = True
    sizes = np.bincount(turn) * ~protected
    size = min(math.ceil(share * len(triples)), MOST_HELD_OUT, max(sizes.sum() // splits, 1))
    if not size:
        return np.zeros_like(turn)
    split = 1 + (sizes.cumsum() - sizes) // size
    return np.where(protected | (split > splits), 0, split)[turn]


def hold_out_latest(triples: NDArray, when: NDArray, splits: int, share: float) -> NDArray:
    """Each triple's split, by date. A date is never divided; mirrors go with the earliest."""
    group = mirror_groups(triples)
    first = np.full(group.max() + 1, when.max())
    np.minimum.at(first, group, when)
    dates, date, counts = np.unique(first[group], return_inverse=True, return_counts=True)
    split, end = np.zeros(len(dates), dtype=np.int64), len(dates)
    for number in range(splits, 0, -1):
        wanted = np.searchsorted(counts[:end][::-1].cumsum(), share * len(triples)) + 1
        start = max(end - int(wanted), min(number, end))  # leave a date for each earlier split
        split[start:end], end = number, start
    return split[date]


def thin(triples: NDArray, keep: float, seed: int) -> NDArray:
    """Sorted indices of exactly floor(keep * T) triples that still mention every name."""
    count = math.floor(Fraction(str(keep)) * len(triples))
    order = np.random.default_rng(seed).permutation(len(triples))
    cover = _cover(triples, order, demands=[1])
    if cover.sum() > count:  # economise: rare names first, and triples that add the most
        rarity = np.bincount(triples[:, ::2].ravel())[triples[:, ::2]]
        tight = _cover(triples, np.lexsort((rarity.max(1), rarity.min(1))), demands=[3, 2, 1])
        cover = min(cover, tight, key=np.sum)
    if (needed := int(cover.sum())) > count:
        digits = len(str(len(triples)))
        smallest = math.ceil(Fraction(needed * 10**digits, len(triples))) / 10**digits
        raise UserError(
            f"--keep {keep} leaves {count:,} triples, but {needed:,} are needed to keep every "
            f"entity and relation. The smallest share that works is --keep {smallest}."
        )
    cover[order[~cover[order]][: count - needed]] = True
    return np.flatnonzero(cover)


def _cover(triples: NDArray, order: NDArray, demands: list[int]) -> NDArray:
    """Greedily take triples that mention at least so many new names, in a pass for each demand."""
    taken = np.zeros(len(triples), dtype=bool)
    entities, relations = set[int](), set[int]()
    rows = list(zip(order.tolist(), *triples[order].T.tolist(), strict=True))
    for demand in demands:
        for index, head, relation, tail in rows:
            new = (head not in entities) + (tail != head and tail not in entities)
            if new + (relation not in relations) >= demand:
                taken[index] = True
                entities.update((head, tail))
                relations.add(relation)
    return taken
