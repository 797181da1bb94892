"""An entity's *profile* is its count of edges of each directed relation.

Most entities of a large graph share their profile with many others. A score that depends on the
profile alone is therefore computed once for each of the U distinct ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .adjacency import Graph, locate, offsets
from .padding import Entries, ranges, spread

if TYPE_CHECKING:
    from ..kernels import Kernels

MANY_PROFILES = 2**14  # from so many, a CPU adds a column faster by itself than among others


@dataclass(frozen=True, eq=False)
class Classes:
    """A partition of the entities."""

    of_entity: Tensor  # [N]
    ptr: Tensor  # [classes + 1]
    members: Tensor  # [N], class by class, each in ascending order

    @classmethod
    def of(cls, of_entity: Tensor) -> Classes:
        return cls(of_entity, offsets(torch.bincount(of_entity)), of_entity.argsort(stable=True))

    @classmethod
    def single(cls, entities: int, device: torch.device) -> Classes:
        everyone = torch.arange(entities, device=device)
        return cls(
            everyone.new_zeros(1).expand(entities), everyone.new_tensor([0, entities]), everyone
        )

    def __len__(self) -> int:
        return len(self.ptr) - 1

    @cached_property
    def sizes(self) -> Tensor:
        return self.ptr.diff()


@dataclass(frozen=True, eq=False)
class ProfileIndex(Classes):
    """The entities in classes of equal profile, and each profile's counts as a sparse row.

    The self-loop's count is the degree.
    """

    kinds: int  # directed relations, and the self-loop
    row_ptr: Tensor  # [U + 1]
    cells: Tensor  # ascending places in a flat [U, kinds] table
    counts: Tensor  # int32
    # The same entries, relation by relation.
    column_ptr: Tensor  # [kinds + 1]
    column_profile: Tensor  # int32
    column_counts: Tensor  # int32

    @classmethod
    def build(cls, graph: Graph) -> ProfileIndex:
        counts, kinds = graph.run_start.diff().int(), graph.loop + 1
        counts[graph.run_ptr[1:] - 1] = graph.ptr.diff().int() - 1
        alike = Classes.of(torch.unique(_fingerprints(graph, counts), return_inverse=True)[1])
        example = alike.members[alike.ptr[:-1]]
        sizes = graph.run_ptr[example + 1] - graph.run_ptr[example]
        profile, run = ranges(graph.run_ptr[example], sizes)
        relation, counts, profile = graph.run_relation[run], counts[run], profile.int()
        del run
        order = relation.argsort(stable=True)
        columns = offsets(torch.bincount(relation, minlength=kinds)), profile[order], counts[order]
        rows = offsets(sizes), order.copy_(profile).mul_(kinds).add_(relation), counts
        return cls(alike.of_entity, alike.ptr, alike.members, kinds, *rows, *columns)

    def rows(self, profile: Tensor, wanted: Tensor | None = None) -> tuple[Tensor, Entries]:
        """The entries of some profiles, or of the wanted ones, and how many each has."""
        first = self.row_ptr.take(profile)
        sizes = self.row_ptr.take(profile + 1) - first
        sizes = sizes if wanted is None else sizes * wanted
        return sizes, spread(first, sizes)

    def count(self, profile: Tensor, relation: Tensor, kernels: Kernels | None = None) -> Tensor:
        """Each profile's count of the relation beside it. The arguments broadcast."""
        wanted = relation.add(profile, alpha=self.kinds)
        if kernels:
            place, found = kernels.locate(
                self.cells, self.row_ptr, profile.expand_as(wanted), wanted
            )
        else:
            place, found = locate(self.cells, wanted)
        return self.counts.take(place) * found

    def add_by_count(
        self, table_BU: Tensor, relation: Tensor, term: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Add `term(query, count)` to each profile that has its query's relation, in place.

        Queries of one relation must have the same terms.
        """
        if table_BU.is_cuda or table_BU.requires_grad or len(self) < MANY_PROFILES:
            first = self.column_ptr.take(relation)
            query, entry, valid = spread(first, self.column_ptr.take(relation + 1) - first)
            cells = query * len(self) + self.column_profile.take(entry)
            terms = term(query, self.column_counts.take(entry)) * valid
            return table_BU.view(-1).index_add_(0, cells, terms).view_as(table_BU)
        kinds, sizes = relation.unique_consecutive(return_counts=True)
        ends = self.column_ptr[torch.stack([kinds, kinds + 1], 1)].tolist()
        for query, (start, end) in zip(
            torch.arange(len(relation)).split(sizes.tolist()), ends, strict=True
        ):
            terms = term(query[:1], self.column_counts[start:end])
            column = table_BU.new_zeros(len(self)).index_add_(
                0, self.column_profile[start:end], terms
            )
            table_BU[int(query[0]) : int(query[-1]) + 1] += column
        return table_BU


def _fingerprints(graph: Graph, counts: Tensor) -> Tensor:
    """Each entity's sum of 64-bit hashes, one for each (relation, count), by SplitMix64's mixer."""
    x = graph.run_relation.long().bitwise_left_shift_(32).add_(counts)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 2**64 + 1)):
        x.bitwise_xor_((x >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor - 2**64)
    return x.cumsum_(0).take(graph.run_ptr[1:] - 1).diff(prepend=x.new_zeros(1))
