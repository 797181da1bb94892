"""The sets of nodes that a batch of queries has reached."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import padding
from .adjacency import locate, offsets

SPARE = 1024  # cells past the end of a [B, N] table, for padding to write to


@dataclass(frozen=True, eq=False)
class Nodes:
    """Distinct (query, entity) rows, grouped by query: query q owns rows `ptr[q]:ptr[q + 1]`.

    Rows from `ptr[-1]` on are padding (see `padding`). Their ids are valid; their values are not.
    """

    entity: Tensor  # [M] int64
    ptr: Tensor  # [B + 1] int64
    padded: bool = field(default_factory=padding.padded)

    @classmethod
    def one_each(cls, entity: Tensor) -> Nodes:
        return cls(entity.contiguous(), torch.arange(len(entity) + 1, device=entity.device))

    @classmethod
    def marked(cls, mask_BN: Tensor) -> Nodes:
        return cls.of_cells(padding.places(mask_BN.flatten()), *mask_BN.shape)

    @classmethod
    def of_cells(cls, cells: Tensor, queries: int, entities: int) -> Nodes:
        """From ascending places in a flat [B, N] table. Those past its end are padding."""
        starts = torch.arange(0, (queries + 1) * entities, entities, device=cells.device)
        return cls(cells % entities, torch.searchsorted(cells, starts))

    def __len__(self) -> int:
        return self.entity.shape[0]

    @property
    def queries(self) -> int:
        return self.ptr.shape[0] - 1

    @cached_property
    def counts(self) -> Tensor:
        return self.ptr.diff()

    @cached_property
    def row(self) -> Tensor:
        return torch.arange(len(self), device=self.entity.device)

    @cached_property
    def query(self) -> Tensor:
        if self.padded:
            return padding.owners(self.ptr[1:], self.row)
        return torch.repeat_interleave(self.counts, output_size=len(self))

    @cached_property
    def real(self) -> Tensor:
        return self.row < self.ptr[-1]

    @cached_property
    def place(self) -> Tensor:
        """Each row's place within its query. `extend` leaves it unchanged."""
        return self.row - self.ptr.index_select(0, self.query)

    def cells(self, width: int, column: Tensor | None = None) -> Tensor:
        """Each row's place in a flat [B, width] table that has `SPARE` more cells.

        Its column is its entity, unless another is given.
        """
        cells = (self.entity if column is None else column).add(self.query, alpha=width)
        if self.padded:
            return cells.where(self.real, self.row % SPARE + self.queries * width)
        return cells

    def find(self, query: Tensor, entity: Tensor, entities: int) -> Tensor:
        """The row of each (query, entity), or -1. Unlike `table`, it costs nothing for N."""
        cells, order = F.pad(self.cells(entities), (0, 1), value=-1).sort()
        place, found = locate(cells, entity.add(query, alpha=entities))
        return order.take(place).where(found, -1)

    def table(self, entities: int) -> Tensor:
        """[B, N] int32: the row of each (query, entity), or -1."""
        table = self.entity.new_full((self.queries * entities + SPARE,), -1, dtype=torch.int32)
        return table.scatter_(0, self.cells(entities), self.row.int())[:-SPARE].view(-1, entities)

    def each(self, values_XB: Tensor) -> Tensor:
        """[X, M]: the values of each row's query."""
        return _Each.apply(values_XB, self)

    def where(self, mask: Tensor) -> tuple[Nodes, Tensor]:
        """A subset, and its rows here. Padding has row `len(self)`."""
        rows = padding.places(mask & self.real if self.padded else mask)
        entity = F.pad(self.entity, (0, 1)) if self.padded else self.entity
        return Nodes(entity.index_select(0, rows), torch.searchsorted(rows, self.ptr)), rows

    def extend(self, new: Nodes, active_B: Tensor) -> tuple[Nodes, Tensor]:
        """Append `new` to the rows of each active query, and drop the other queries.

        Also returns each row's origin: its row in `self`, or `len(self)` plus its row in `new`.
        """
        starts = torch.stack([self.ptr[:-1], new.ptr[:-1] + len(self)], 1)
        counts = torch.stack([self.counts, new.counts], 1) * active_B[:, None]
        origin = padding.spread(starts.flatten(), counts.flatten()).place
        entity = torch.cat([self.entity, new.entity]).index_select(0, origin)
        return Nodes(entity, offsets(counts.sum(1)).clamp_(max=len(origin))), origin


class _Each(torch.autograd.Function):
    """A gather whose gradient sums whole segments, with no atomics and no padding."""

    @staticmethod
    def forward(ctx: Any, values_XB: Tensor, nodes: Nodes) -> Tensor:
        ctx.ptr = nodes.ptr
        return values_XB.gather(1, nodes.query.expand(len(values_XB), -1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        sums = [torch.segment_reduce(g, "sum", offsets=ctx.ptr, unsafe=True) for g in grad]
        return torch.stack(sums), None
