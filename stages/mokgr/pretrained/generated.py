"""Generated graphs with planted rules, for the kinds of graph that the real sources lack."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import sparse

Pairs = tuple[NDArray, NDArray]


def between(draw: Generator, low: float, high: float) -> float:
    """Uniform in its logarithm."""
    return math.exp(draw.uniform(math.log(low), math.log(high)))


class World:
    """Entities with a hidden type, a place on a line that orders them by likeness, and fame."""

    def __init__(self, draw: Generator, entities: int) -> None:
        self.draw, self.entities = draw, entities
        shares = draw.dirichlet(np.full(draw.choice([1, 1, 2, 3, 5, 9]), 1.5))
        kind = draw.choice(len(shares), entities, p=shares)
        types = (np.flatnonzero(kind == k) for k in range(len(shares)))
        self.types = [members for members in types if len(members) > 3]
        self.places = np.sort(draw.random(entities)), draw.random(entities)
        self.fame = draw.pareto(between(draw, 0.9, 5), entities) + 0.2

    def side(self) -> NDArray:
        return self.types[self.draw.integers(len(self.types))]

    def some(self, members: NDArray) -> NDArray:
        return members[self.draw.random(len(members)) < between(self.draw, 0.15, 1.3)]

    def near(self, heads: NDArray, tails: NDArray) -> Pairs:
        """For each head, a famous tail from around its place."""
        draw, place = self.draw, self.places[int(self.draw.random() < 0.25)]
        tails = tails[place[tails].argsort()]
        fame = np.cumsum(self.fame[tails] ** draw.uniform(0, 1.2))
        spread = between(draw, 0.5, 60) / len(tails)
        wanted = (place[heads] + draw.normal(0, spread, len(heads))) % 1
        stray = draw.random(len(heads)) < between(draw, 0.01, 0.6)
        wanted = np.where(stray, draw.random(len(heads)), wanted)
        return heads, tails[np.searchsorted(fame, wanted * fame[-1]).clip(max=len(tails) - 1)]

    def attribute(self) -> Pairs:
        values = self.draw.permutation(self.side())[: int(between(self.draw, 2, self.entities / 3))]
        return self.near(self.some(self.side()), values)

    def affinity(self) -> Pairs:
        heads = self.some(self.side())
        activity = self.fame[heads].clip(max=8) ** self.draw.uniform(0, 1)
        return self.near(
            heads.repeat(self.draw.poisson(between(self.draw, 0.7, 10) * activity)), self.side()
        )

    def tree(self) -> Pairs:
        members, branching = self.side(), between(self.draw, 1.2, 12)
        size, at = int(between(self.draw, 8, 4 * len(members) + 8)), np.arange(len(members))
        parent = at - at % size + ((at % size + self.draw.random(len(at))) / branching).astype(int)
        return members[parent < at], members[parent[parent < at]]

    def matching(self) -> Pairs:
        heads, tails = self.some(self.side()), self.side()
        count = min(len(heads), len(tails))
        order = np.argsort(
            np.arange(len(tails)) + self.draw.normal(0, between(self.draw, 1, 50), len(tails))
        )
        return heads[:count], tails[order][:count]

    def blocks(self) -> Pairs:
        """Whole classes are related to whole classes, which nest."""

        def group() -> NDArray:
            parts = 2 ** self.draw.integers(2, max(int(math.log2(self.entities)), 3) + 1)
            return np.flatnonzero(
                (self.places[0] * parts).astype(int) == self.draw.integers(parts)
            )[:60]

        grids = [np.meshgrid(group(), group()) for _ in range(int(between(self.draw, 1, 12)))]
        heads, tails = (np.concatenate([grid[end].ravel() for grid in grids]) for end in (0, 1))
        return heads, tails


class Style(NamedTuple):
    """Each pair is a range."""

    entities: tuple[int, int]
    relations: tuple[int, int]
    planted: tuple[float, float]  # further relations, which follow from rules
    odds: tuple[float, ...]  # of each of the `KINDS` of relation
    exact: float  # the chance that its rules have no exception


KINDS = World.attribute, World.affinity, World.tree, World.matching, World.blocks
STYLES = (
    Style((40, 300), (4, 40), (1, 20), (1, 2, 1, 0, 8), 0.7),  # tiny and dense
    Style((150, 2500), (2, 6), (3, 16), (1, 0.3, 3, 2, 0), 0.7),  # bound by rules, over trees
    Style((150, 2500), (1, 20), (0.5, 10), (3, 4, 1, 1, 0.3), 0),  # typed, often bipartite
)


def generate(draw: Generator) -> NDArray:
    """The triples of a graph in one of the styles."""
    style = STYLES[draw.integers(len(STYLES))]
    world, relations = World(draw, int(between(draw, *style.entities))), []
    count, odds = int(between(draw, *style.relations)), np.divide(style.odds, sum(style.odds))
    for kind in draw.choice(len(KINDS), count, p=odds):
        edges = _matrix(KINDS[kind](world), world.entities)
        relations.append(edges + edges.T if draw.random() < 0.12 else edges)
    exact = draw.random() < style.exact
    triples = _triples(plant(draw, relations, int(between(draw, *style.planted)), exact))
    return triples if exact else triples[draw.random(len(triples)) < draw.uniform(0.4, 1)]


def with_planted_rules(draw: Generator, triples: NDArray) -> NDArray:
    """A graph with a few more relations, which follow from its own."""
    (head, relation, tail), entities = triples.T, int(triples[:, ::2].max()) + 1
    pairs = ((head[relation == r], tail[relation == r]) for r in np.unique(relation))
    relations = [_matrix(each, entities) for each in pairs]
    return _triples(plant(draw, relations, int(between(draw, 1, 10)), draw.random() < 0.3))


def plant(
    draw: Generator, relations: list[sparse.csr_array], count: int, exact: bool
) -> list[sparse.csr_array]:
    """Add relations that follow from one or two rules each."""
    entities = relations[0].shape[0]
    sizes = np.array([edges.nnz for edges in relations])
    most, marks = max(3 * sizes.max(), 4 * entities), draw.random((3, entities)) < 0.5

    options = [*relations, *(edges.T.tocsr() for edges in relations)]

    def body() -> sparse.csr_array:
        product = None
        for _ in range(draw.choice([1, 2, 2, 2, 3])):
            reach = (
                np.ones(entities)
                if product is None
                else np.bincount(product.indices, minlength=entities)
            )
            paths = np.array([reach @ np.diff(edges.indptr) for edges in options], float)
            odds = np.sqrt(paths) * (paths <= 4 * most)
            if odds.any():
                step = options[draw.choice(len(options), p=odds / odds.sum())]
                product = step if product is None else product @ step
        return relations[0] if product is None else product

    for _ in range(count):
        heads, tails = (body() + body() if draw.random() < 0.25 else body()).nonzero()
        kept = (heads != tails) & (
            draw.random(len(heads)) < (1 if exact else between(draw, 0.1, 1.3))
        )
        # A rule may hold only for one hidden class, and then often has a twin for the other.
        mark = marks[draw.integers(len(marks))][heads if draw.random() < 0.5 else tails]
        for part in [[kept], [kept], [kept & mark], [kept & mark, kept & ~mark]][draw.integers(4)]:
            if 8 <= part.sum() <= most:
                relations = [*relations, _matrix((heads[part], tails[part]), entities)]
                options += [relations[-1], relations[-1].T.tocsr()]
    return relations


def _matrix(pairs: Pairs, entities: int) -> sparse.csr_array:
    heads, tails = pairs
    apart = heads != tails
    ones = np.ones(apart.sum(), bool)
    return sparse.csr_array((ones, (heads[apart], tails[apart])), (entities, entities))


def _triples(relations: list[sparse.csr_array]) -> NDArray:
    found = [edges.nonzero() for edges in relations]
    rows = np.concatenate(
        [np.stack([h, np.full_like(h, r), t], 1) for r, (h, t) in enumerate(found)]
    )
    return rows.astype(np.int64)
