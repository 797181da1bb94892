"""Triples as tensors: inverses, adjacency and the index of known answers.

Shape legend, used throughout: B queries, N entities, R directed relations, E directed edges,
M rows of (query, entity) pairs, U distinct profiles, D hidden width, A attention width.

A triple is a row (subject, relation, object) of int64 ids. With `relations` stored relations,
id `r + relations` is the inverse of `r`, and id `2 * relations` is the self-loop.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .padding import Entries, ranges, spread

if TYPE_CHECKING:
    from ..kernels import Kernels


def invert(relation: Tensor, relations: int) -> Tensor:
    """Swap stored and inverse relation ids."""
    return (relation + relations) % (2 * relations)


def reverse(triples: Tensor, relations: int) -> Tensor:
    """Each directed triple, read backwards."""
    subject, relation, target = triples.unbind(1)
    return torch.stack([target, invert(relation, relations), subject], 1)


def directed(triples: Tensor, relations: int) -> Tensor:
    """The triples, followed by each one read backwards."""
    return torch.cat([triples, reverse(triples, relations)])


def offsets(counts: Tensor) -> Tensor:
    """Where each segment starts, and where the last one ends."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def index_type(count: int) -> torch.dtype:
    """The narrower type that can number so many things."""
    return torch.int32 if count < 2**31 else torch.int64


def shuffled(count: int, seed: int = 0, kind: torch.dtype = torch.int64) -> Tensor:
    """`range(count)` in an order that depends on the seed alone."""
    return torch.randperm(count, dtype=kind, generator=torch.Generator().manual_seed(seed))


def sorted_distinct(keys: Tensor) -> Tensor:
    """It may reorder `keys`. NumPy sorts several times as fast as torch does on a CPU."""
    if keys.is_cuda:
        return torch.unique(keys)
    keys.numpy().sort()
    return keys if bool((keys[1:] != keys[:-1]).all()) else torch.unique_consecutive(keys)


def pack(triples: Tensor, entities: int, relations: int) -> Tensor:
    """One int64 for each directed triple, in the order of subject, relation and object."""
    subject, relation, target = triples.unbind(-1)
    return relation.add(subject, alpha=2 * relations + 1).mul_(entities).add_(target)


def edge_keys(triples: Tensor, entities: int, relations: int) -> Tensor:
    """The stored triples packed, then their inverses."""
    back = pack(triples.flip(1), entities, relations).add_(relations * entities)
    return torch.cat([pack(triples, entities, relations), back])


def locate(ascending: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """A valid place for each wanted value, and whether the value is there."""
    place = torch.searchsorted(ascending, wanted.contiguous()).clamp_(max=len(ascending) - 1)
    return place, ascending.take(place) == wanted


class Answers:
    """The known answers of every (subject, directed relation) query, found by binary search."""

    def __init__(self, entities: int, relations: int, *parts: Tensor) -> None:
        """Each part holds packed triples in ascending order. No two parts share one."""
        self.entities, self.relations = entities, relations
        self.parts = [part for part in parts if len(part)] or [parts[0].new_full((1,), -1)]

    def plus(self, triples: Tensor) -> Answers:
        """These answers and those of further stored triples. It copies none of the present ones."""
        keys = sorted_distinct(edge_keys(triples, self.entities, self.relations))
        return Answers(self.entities, self.relations, *self.parts, keys[~self._holds(keys)])

    def lookup(self, subject: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Every known answer, as (position of its query, entity). Padding has entity -1."""
        first, found = self._first(subject, relation), []
        for part in self.parts:
            starts, ends = (torch.searchsorted(part, first + x) for x in (0, self.entities))
            query, place, valid = spread(starts, ends - starts)
            found.append((query, (part.take(place) - first.take(query)).where(valid, -1)))
        query, entity = map(torch.cat, zip(*found, strict=True))
        return query, entity

    def contains(self, subject: Tensor, relation: Tensor, target: Tensor) -> Tensor:
        return self._holds(self._first(subject, relation) + target)

    def among(self, subject: Tensor, relation: Tensor, entity: Tensor, kernels: Kernels) -> Tensor:
        """`contains` for a row of entities for each query. It searches only the query's answers."""
        first = self._first(subject, relation)[:, None]
        bounds, wanted = torch.cat([first, first + self.entities], 1).flatten(), first + entity
        segment = torch.arange(0, len(bounds), 2, device=first.device)[:, None].expand_as(wanted)
        found = (
            kernels.locate(part, torch.searchsorted(part, bounds), segment, wanted)[1]
            for part in self.parts
        )
        return reduce(torch.logical_or, found)

    def _first(self, subject: Tensor, relation: Tensor) -> Tensor:
        return relation.add(subject, alpha=2 * self.relations + 1) * self.entities

    def _holds(self, keys: Tensor) -> Tensor:
        return reduce(torch.logical_or, (locate(part, keys)[1] for part in self.parts))


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Edges in CSR form, each entity's sorted by relation."""

    entities: int
    relations: int
    ptr: Tensor  # [N + 1] int64
    relation: Tensor  # [E] int32
    target: Tensor  # [E] int32

    @property
    def loop(self) -> int:
        """The self-loop's relation id."""
        return 2 * self.relations

    @property
    def device(self) -> torch.device:
        return self.ptr.device

    def edges(self, entity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The edges that leave the entities, as (position of the source, relation, target)."""
        starts = self.ptr[entity]
        owner, edge = ranges(starts, self.ptr[entity + 1] - starts)
        return owner, self.relation[edge].long(), self.target[edge].long()


@dataclass(frozen=True, eq=False)
class Graph(Adjacency):
    """The triples with their inverses, and a self-loop as each entity's last edge.

    Every edge has its inverse, so an entity's outgoing edges also list its incoming ones. A *run*
    is the edges that one entity has of one relation. A hub has many edges but few runs.
    """

    keys: Tensor  # [E] int64: the edges, packed
    run_ptr: Tensor  # [N + 1] int64: each entity's runs
    run_start: Tensor  # [runs + 1] int64: each run's edges
    run_relation: Tensor  # [runs] int32

    @classmethod
    def build(cls, triples: Tensor, entities: int, relations: int) -> Graph:
        """Index stored triples on their own device. Duplicates become one edge."""
        kinds, everyone = 2 * relations + 1, torch.arange(entities + 1, device=triples.device)
        loops = (everyone[:-1] * kinds + kinds - 1) * entities + everyone[:-1]
        keys = sorted_distinct(torch.cat([edge_keys(triples, entities, relations), loops]))
        run, sizes = torch.unique_consecutive(keys // entities, return_counts=True)
        run_ptr, run_start = torch.searchsorted(run, everyone * kinds), offsets(sizes)
        run_relation = run.remainder_(kinds).int()
        edges = run_start[run_ptr], run_relation.repeat_interleave(sizes), (keys % entities).int()
        return cls(entities, relations, *edges, keys, run_ptr, run_start, run_relation)

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.entities, self.relations, self.keys)

    def runs(self, entity: Tensor, wanted: Tensor | None = None) -> Entries:
        """The runs of the entities, or of the wanted ones. A self-loop is a run of its own."""
        first = self.run_ptr.take(entity)
        counts = self.run_ptr.take(entity + 1) - first
        return spread(first, counts if wanted is None else counts * wanted)
