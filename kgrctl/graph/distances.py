"""How many hops apart pairs of entities are."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

FARTHEST = 5
LABELS = (*map(str, range(1, FARTHEST + 1)), "more")  # of the distances from 1 on


def hops(graph: NDArray, triples: NDArray, entities: int) -> NDArray:
    """The distance between each triple's ends along the graph's triples, in either direction.

    It is at least 1, and FARTHEST + 1 stands for any greater one. Sixty-four searches run at
    once, from both ends in turn: each entity holds a bit for each search that has reached it.
    """
    ends = [np.ascontiguousarray(graph[:, side]) for side in (0, 2)]
    found = np.ones(len(triples), dtype=np.int64)
    for first in range(0, len(triples), 64):
        batch = triples[first : first + 64]
        bit = np.uint64(1) << np.arange(len(batch), dtype=np.uint64)
        reached, pending = np.zeros((2, entities), np.uint64), np.bitwise_or.reduce(bit)
        for side, starts in zip(reached, batch.T[::2], strict=True):
            np.bitwise_or.at(side, starts, bit)
        for _ in range(FARTHEST):
            side = min(reached, key=lambda side: np.count_nonzero(side & pending))
            sent = side & pending
            active = sent != 0
            for source, target in (ends, ends[::-1]):
                edges = np.flatnonzero(active.take(source))
                np.bitwise_or.at(side, target.take(edges), sent.take(source.take(edges)))
            if not (pending := pending & ~np.bitwise_or.reduce(reached[0] & reached[1])):
                break
            found[first : first + 64] += bit & pending != 0
    return found
