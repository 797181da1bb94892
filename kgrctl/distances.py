"""How many hops apart pairs of entities are."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

FARTHEST = 5
LABELS = (*map(str, range(1, FARTHEST + 1)), "more")  # of the distances from 1 on


def hops(graph: NDArray, triples: NDArray, entities: int) -> NDArray:
    """The distance between each triple's ends along the graph's triples, in either direction.

    It is at least 1, and FARTHEST + 1 stands for any greater one. Sixty-four searches run at
    once: each entity holds a bit for each.
    """
    everyone = np.arange(entities)
    source = np.concatenate([graph[:, 0], graph[:, 2], everyone])
    target = np.concatenate([graph[:, 2], graph[:, 0], everyone])
    source = source[np.argsort(target)]
    arriving = np.bincount(target)
    starts, found = arriving.cumsum() - arriving, np.ones(len(triples), dtype=np.int64)
    for first in range(0, len(triples), 64):
        head, _, tail = triples[first : first + 64].T
        bit = np.uint64(1) << np.arange(len(head), dtype=np.uint64)
        reached = np.zeros(entities, dtype=np.uint64)
        np.bitwise_or.at(reached, head, bit)
        for _ in range(FARTHEST):
            reached = np.bitwise_or.reduceat(reached[source], starts)
            if not (apart := reached[tail] & bit == 0).any():
                break
            found[first : first + 64] += apart
    return found
