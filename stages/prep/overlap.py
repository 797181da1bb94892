"""Triples that join the same two entities, and relations that say the same thing."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

ECHO = 0.5  # share of the rarer relation's triples that the other must repeat
CROWDED = 128  # triples between two entities; counting pairs of so many would be slow


class Overlap:
    """It looks only at the triples that share their two entities with another: `rows`."""

    def __init__(self, triples: NDArray, relations: int) -> None:
        head, relation, tail = triples.T
        keys = np.minimum(head, tail).astype(np.int64) << 32 | np.maximum(head, tail)
        order = np.argsort(keys)
        keys.sort()
        repeats = np.concatenate([[False], keys[1:] == keys[:-1], [False]])
        shared = repeats[1:] | repeats[:-1]
        self.rows, self.relations = order[shared], relations
        self.pair = np.cumsum(~repeats[:-1][shared]) - 1
        self.backward = head[self.rows] > tail[self.rows]
        self.kind = relation[self.rows] + relations * self.backward
        self.crowded = np.bincount(self.pair)[self.pair] > CROWDED
        self.sizes = np.bincount(relation[head != tail], minlength=relations)

    def two_way(self) -> NDArray:
        """For each of `rows`, whether its entities are joined in both directions."""
        backward, total = np.bincount(self.pair, self.backward), np.bincount(self.pair)
        return ((backward > 0) & (backward < total))[self.pair]

    @cached_property
    def counts(self) -> tuple[Any, Any]:
        """Sparse [R, R]: how many r(a, b) come with s(a, b); and how many with s(b, a)."""
        held, n = self._holdings(~self.crowded), self.relations
        both = (held.T @ held).tocsr()
        return (both[:n, :n] + both[n:, n:]).tocoo(), (both[:n, n:] + both[n:, :n]).tocoo()

    def echoed(self, among: NDArray | None = None) -> NDArray:
        """For each of `rows`, whether a duplicate or inverse relation repeats it.

        `among` limits the repeats to some of `rows`.
        """
        if not len(self.rows):
            return np.zeros(0, bool)
        blocks = []
        for counts, same_way in zip(self.counts, (True, False), strict=True):
            rarer = np.minimum(self.sizes[counts.row], self.sizes[counts.col])
            echo = (counts.data >= np.maximum(ECHO * rarer, 2)) & ~(
                same_way & (counts.row == counts.col)
            )
            places = counts.row[echo], counts.col[echo]
            blocks.append(sparse.coo_array((counts.data[echo], places), counts.shape))
        echoes = sparse.block_array([blocks, blocks[::-1]], format="csr")
        held = self._holdings(~self.crowded if among is None else ~self.crowded & among)
        return np.asarray((held @ echoes)[self.pair, self.kind]).ravel() > 0

    def _holdings(self, chosen: NDArray) -> Any:
        places = self.pair[chosen], self.kind[chosen]
        shape = self.pair.max(initial=0) + 1, 2 * self.relations
        return sparse.csr_array((np.ones(len(places[0]), np.float32), places), shape)
