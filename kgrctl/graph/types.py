"""Entities' types, and which of them each relation takes as its subject and as its answer.

Nobody declares that: it is learnt from the graph. An entity *holds* a directed relation if it has
an edge of it, so a relation's possible answers are the possible holders of its inverse.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from .adjacency import Graph, invert, offsets
from .grouped import first_of_each
from .padding import ranges
from .profiles import Classes

DIRTY = 0.02  # the share of a relation's holders that may be mistakes
RARER = 10  # a type's members are mistakes only if they hold the relation so much more rarely
EXPECTED = 4  # holders that a type should have had, before having none rules it out
# With so many holders, and under this share alone of their type, a new type is not to be expected.
ENOUGH, ALONE = 20, 0.01


@dataclass(frozen=True, eq=False)
class Types:
    """A *kind* is a set of types that some entity has. All tensors are on the CPU."""

    kind: Tensor  # [N]
    ptr: Tensor  # [kinds + 1]: each kind's types. One kind may have none.
    type: Tensor
    held_ptr: Tensor  # [R + 1]: the kinds that hold each directed relation
    held_kind: Tensor
    holders: Tensor  # how many entities of that kind do

    @classmethod
    def of(cls, types: pl.Series, graph: Graph) -> Types:
        """`types` has a sorted list of names, or null, for each entity."""
        text = types.list.join("\0").fill_null("")
        kind = torch.from_numpy(text.rank("dense").cast(pl.Int64).to_numpy(writable=True)) - 1
        lists = (
            text.unique().sort().str.split("\0").list.eval(pl.element().filter(pl.element() != ""))
        )
        own = lists.filter(lists.list.len() > 0).explode().rank("dense").cast(pl.Int64) - 1
        sizes = torch.tensor(lists.list.len().cast(pl.Int64).to_numpy())
        cells = kind.repeat_interleave(graph.run_ptr.diff()).add_(
            graph.run_relation, alpha=len(lists)
        )
        cells, holders = cells.unique(return_counts=True)
        held_ptr = torch.searchsorted(cells, torch.arange(graph.loop + 1) * len(lists))
        return cls(
            kind,
            offsets(sizes),
            torch.tensor(own.to_numpy()),
            held_ptr,
            cells % len(lists),
            holders,
        )

    @cached_property
    def _members(self) -> tuple[Tensor, Tensor]:
        """The kind that each entry of `type` belongs to, and each type's number of entities."""
        owner = torch.repeat_interleave(self.ptr.diff())
        return owner, torch.bincount(self.type, torch.bincount(self.kind)[owner].double())

    @cached_property
    def _possible(self) -> dict[int, Tensor]:
        return {}

    @cached_property
    def _refined(self) -> dict[Classes, tuple[Classes, Tensor, Tensor]]:
        return {}

    def possible(self, relation: Tensor) -> Tensor:
        """[B, kinds]: whether each kind may hold each relation. It may if any of its types may."""
        distinct, place = relation.cpu().unique(return_inverse=True)
        for each in set(distinct.tolist()) - self._possible.keys():
            allowed = self._possible_types(each)[self.type].double()
            found = torch.bincount(self._members[0], allowed, len(self.ptr) - 1)
            self._possible[each] = (found > 0) | (self.ptr.diff() == 0)
        return torch.stack([self._possible[each] for each in distinct.tolist()])[place]

    def may_hold(self, entity: Tensor, relation: Tensor) -> Tensor:
        """For each entity and the directed relation beside it."""
        distinct, place = relation.cpu().unique(return_inverse=True)
        return self.possible(distinct)[place, self.kind[entity.cpu()]].to(entity.device)

    def answering(self, relation: Tensor) -> Tensor:
        """`possible`, for the relations' answers."""
        return self.possible(invert(relation, (len(self.held_ptr) - 1) // 2))

    def refine(self, classes: Classes) -> tuple[Classes, Tensor, Tensor]:
        """Classes whose members also share a kind; the class that each came from; and its kind."""
        if classes not in self._refined:
            kind = self.kind.to(classes.of_entity.device)
            keys, place = kind.add(classes.of_entity, alpha=len(self.ptr)).unique(
                return_inverse=True
            )
            finer = classes if len(keys) == len(classes) else Classes.of(place)
            self._refined[classes] = finer, keys // len(self.ptr), keys % len(self.ptr)
        return self._refined[classes]

    def _possible_types(self, relation: int) -> Tensor:
        """Each holder speaks only for that one of its types whose members hold the relation most
        often. So a type that nearly everything has, such as Thing, does not let everything in."""
        entries, sizes = slice(*self.held_ptr[relation : relation + 2].tolist()), self._members[1]
        kind, holders = self.held_kind[entries], self.holders[entries].double()
        owner, entry = ranges(self.ptr[kind], self.ptr[kind + 1] - self.ptr[kind])
        if not len(entry):
            return torch.ones(len(sizes), dtype=torch.bool)
        own = self.type[entry]
        rate = torch.bincount(own, holders[owner], len(sizes)) / (sizes + 1)
        best = first_of_each(owner, rate[own], 1)
        counts = torch.bincount(own[best], holders[owner[best]], len(sizes))

        total = float(counts.sum())
        expected = sizes * float(counts @ rate) / total
        rare = (counts * RARER < expected) & (expected >= EXPECTED)
        ascending, order = counts.where(rare, torch.inf).sort(stable=True)
        dirty = torch.zeros_like(rare).index_put_((order,), ascending.cumsum(0) <= DIRTY * total)
        closed = total >= ENOUGH and ((counts == 1) & ~dirty).sum() <= ALONE * total
        return ~(dirty | ((counts == 0) & closed))
