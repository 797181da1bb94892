"""Triples as tensors: inverses, adjacency and the index of known answers.

Shape legend, used throughout: B queries, N entities, R directed relations, E directed edges,
M rows of (query, entity) pairs, D hidden width, A attention width.

A triple is a row (subject, relation, object) of int64 ids. With `relations` stored relations,
id `r + relations` is the inverse of `r`, and id `2 * relations` is the self-loop.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .padding import Entries, ranges, spread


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


def shuffled(count: int, seed: int = 0) -> Tensor:
    """`range(count)` in an order that depends on the seed alone."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


class MultiMap:
    """The sorted, distinct values under each int64 key, found by binary search."""

    def __init__(self, keys: Tensor, values: Tensor, bound: int) -> None:
        self.bound = bound
        self.packed = torch.unique(keys * bound + values)

    def places(self, keys: Tensor) -> Entries:
        """Every entry under the keys: the position of its key, and its own in `packed`."""
        starts = torch.searchsorted(self.packed, keys * self.bound)
        ends = torch.searchsorted(self.packed, (keys + 1) * self.bound)
        return spread(starts, ends - starts)

    def lookup(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Every value under the keys, as (position of its key, value). Padding has value -1."""
        owner, position, valid = self.places(keys)
        return owner, (self.packed[position] % self.bound).where(valid, -1)

    def contains(self, keys: Tensor, values: Tensor) -> Tensor:
        wanted = (keys * self.bound + values).contiguous()
        position = torch.searchsorted(self.packed, wanted).clamp_(max=len(self.packed) - 1)
        return self.packed[position] == wanted


class Answers:
    """The known answers of every (subject, directed relation) query."""

    def __init__(self, triples: Tensor, entities: int, relations: int) -> None:
        subject, relation, target = directed(triples, relations).unbind(1)
        self._stride = 2 * relations
        self._map = MultiMap(subject * self._stride + relation, target, entities)

    def lookup(self, subject: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Every known answer, as (position of its query, entity)."""
        return self._map.lookup(subject * self._stride + relation)

    def contains(self, subject: Tensor, relation: Tensor, target: Tensor) -> Tensor:
        return self._map.contains(subject * self._stride + relation, target)


@dataclass(frozen=True, eq=False)
class Graph:
    """CSR adjacency with inverse edges and self-loops, each entity's edges sorted by relation.

    Every edge has its inverse, so an entity's outgoing edges also list its incoming ones.
    """

    entities: int
    relations: int
    ptr: Tensor  # [N + 1] int64
    relation: Tensor  # [E] int32
    target: Tensor  # [E] int32

    @classmethod
    def build(cls, triples: Tensor, entities: int, relations: int) -> Graph:
        """Index stored triples on their own device. Duplicates become one edge."""
        kinds = 2 * relations + 1
        everyone = torch.arange(entities, device=triples.device)
        loops = torch.stack([everyone, torch.full_like(everyone, kinds - 1), everyone], 1)
        source, relation, target = torch.cat([directed(triples, relations), loops]).unbind(1)
        packed = torch.unique((source * kinds + relation) * entities + target)
        degree = torch.bincount(packed // (kinds * entities), minlength=entities)
        relation, target = packed // entities % kinds, packed % entities
        return cls(entities, relations, offsets(degree), relation.int(), target.int())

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
