"""Hold triples out of training, or thin training, without leaks and without losing a name.

Triples are [T, 3] arrays of distinct ids. Results are masks or indices into them.
"""

from __future__ import annotations

import math
from fractions import Fraction
from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgrctl.errors import UserError

from .overlap import Overlap

MOST_HELD_OUT = 20_000  # triples in a split that we make; more would only slow evaluation
FEWEST = 20  # unless that is more than the share that was asked for
UNRANKED = -1  # the split of a late triple that training would give away


def name_hashes(names: pl.Series, seed: int) -> NDArray:
    """They depend on the name and the seed alone: not on the graph, nor on a library's version."""
    texts = names.cast(pl.Binary).to_list()
    digests = b"".join([blake2b(text, digest_size=8).digest() for text in texts])
    return _scramble(np.frombuffer(digests, "<u8") + _scramble(np.array([seed], np.uint64)))


def _scramble(x: NDArray) -> NDArray:
    """The output function of SplitMix64. It overwrites its argument."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x


def hold_out(
    triples: NDArray, entity_hash: NDArray, relation_hash: NDArray, *, splits: int, share: float
) -> NDArray:
    """Each triple's split, by its hash: 0 is train. Every name keeps a training triple.

    Triples that would give each other away take the hash of their two entities, and so stay
    together: married(a, b) with married(b, a), and born_in(a, b) with birthPlace(a, b).
    """
    overlap, (head, relation, tail) = Overlap(triples, len(relation_hash)), triples.T
    tied = overlap.rows[overlap.two_way() | overlap.echoed() | overlap.crowded]
    draw = _scramble(_scramble(entity_hash[head] + relation_hash[relation]) + entity_hash[tail])
    draw[tied] = _scramble(entity_hash[head[tied]] + entity_hash[tail[tied]])
    highest = [np.zeros_like(entity_hash), np.zeros_like(relation_hash)]
    for kind, names in ((0, head), (1, relation), (0, tail)):
        np.maximum.at(highest[kind], names, draw)
    needed, side = np.concatenate(highest), np.zeros(len(triples), np.int8)

    def spare(rows: NDArray) -> NDArray:
        """Of these rows, lowest draw first, those that training can do without."""
        rows = rows[~np.isin(draw[rows], needed[needed <= draw[rows].max(initial=0)])]
        return rows[np.argsort(draw[rows])]

    threshold, fewest = np.uint64(share * splits * 2**64), min(math.ceil(share * len(draw)), FEWEST)
    # A small graph may draw too few below the threshold, and then takes the next lowest.
    low = spare(np.flatnonzero((draw < threshold) | (len(draw) < 1000 * FEWEST)))
    for split in range(splits if share else 0):
        rows = low[draw[low] % np.uint64(splits) == split]
        if len(rows) > MOST_HELD_OUT:
            rows = rows[draw[rows] < draw[rows[MOST_HELD_OUT]]]
        last = draw[rows[:fewest]].max(initial=0)
        side[rows[(draw[rows] < threshold) | (draw[rows] <= last)]] = split + 1
    for split in range(1, splits + 1) if share else ():
        if not (side == split).any():  # it takes a group from train, or else from a later split
            rows = low[np.argsort(side[low] > 0, kind="stable")]
            rows = rows[(side[rows] == 0) | (side[rows] > split)]
            side[np.isin(draw, draw[rows[:1]])] = split
    return side


def hold_out_latest(triples: NDArray, when: NDArray, splits: int, share: float) -> NDArray:
    """Each triple's split, by its date. A date is never divided.

    A late triple that an inverse or duplicate relation states in training can be neither trained
    on nor ranked.
    """
    dates, date, counts = np.unique(when, return_inverse=True, return_counts=True)
    split, end = np.zeros(len(dates), dtype=np.int8), len(dates)
    for number in range(splits if share else 0, 0, -1):
        wanted = np.searchsorted(counts[:end][::-1].cumsum(), share * len(triples)) + 1
        start = max(end - int(wanted), min(number, end))  # leave a date for each earlier split
        split[start:end], end = number, start
    side, overlap = split[date], Overlap(triples, int(triples[:, 1].max()) + 1)
    early = side[overlap.rows] == 0
    side[overlap.rows[overlap.echoed(among=early) & ~early]] = UNRANKED
    return side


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
