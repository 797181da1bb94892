"""Sizes that depend on the data: exact as a rule, and padded within `Capacities.padding`.

An exact size must be read back from the device. With padding, no shape and no branch depends on
the data, so a GPU can record a training step once and replay it (`training.replay`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_CAPACITY: ContextVar[Callable[[Tensor], int] | None] = ContextVar("capacity", default=None)


class Capacities:
    """The room set aside for each size that a step asks for, in the order of asking."""

    def __init__(self, margin: float = 1.25, spare: int = 2**15) -> None:
        self.margin, self.spare = margin, spare
        self.limits: list[int] = []

    @contextmanager
    def padding(self, grow: bool = False) -> Iterator[list[Tensor]]:
        """With `grow`, read each size and make room for it. Otherwise cut off what does not fit.

        Yields a list that fills with flags, one set for each size that was cut off. Such a step
        stays within its memory, but its results are void.
        """
        overflows: list[Tensor] = []

        def capacity(count: Tensor) -> int:
            turn = len(overflows)
            if grow:
                room = int(int(count) * self.margin) + self.spare
                self.limits[turn : turn + 1] = [max([room, *self.limits[turn : turn + 1]])]
            overflows.append(count > self.limits[turn])
            return self.limits[turn]

        token = _CAPACITY.set(capacity)
        try:
            yield overflows
        finally:
            _CAPACITY.reset(token)


def padded() -> bool:
    return _CAPACITY.get() is not None


def maybe(flags: Tensor) -> bool:
    """Whether any flag may be set."""
    return padded() or bool(flags.any())


def places(mask: Tensor) -> Tensor:
    """The ascending places where a flat mask is set. Padding is `len(mask)`."""
    if capacity := _CAPACITY.get():
        size = min(capacity(mask.count_nonzero()), len(mask))
        return mask.nonzero_static(size=size, fill_value=len(mask))[:, 0]
    return mask.nonzero()[:, 0]


def largest(counts: Tensor, bound: int) -> int:
    """The largest count, which is known not to exceed the bound."""
    return bound if padded() else int(counts.max())


def distinct(keys: Tensor, absent: int) -> tuple[Tensor, Tensor]:
    """The ascending distinct keys, and each key's place among them.

    `absent` is larger than any key. It marks keys to leave out, whose places mean nothing, and it
    pads the result.
    """
    ordered, order = keys.sort()
    first = (ordered != F.pad(ordered, (1, 0), value=-1)[:-1]) & (ordered != absent)
    values = F.pad(ordered, (0, 1), value=absent).index_select(0, places(first))
    place = first.cumsum(0).sub_(1).clamp_(0, max(len(values) - 1, 0))
    return values, torch.empty_like(order).scatter_(0, order, place)


def ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate `range(start, start + count)`; return each value's range, and the values."""
    owner = torch.repeat_interleave(counts)
    shift = starts - (counts.cumsum(0) - counts)
    return owner, torch.arange(len(owner), device=owner.device) + shift.index_select(0, owner)


class Entries(NamedTuple):
    owner: Tensor  # which range holds each entry; ascending, up to the padding
    place: Tensor  # its value
    valid: Tensor  # false for padding, which has any owner and place 0


def spread(starts: Tensor, counts: Tensor) -> Entries:
    """Concatenate `range(start, start + count)`."""
    if not (capacity := _CAPACITY.get()):
        owner, place = ranges(starts, counts)
        return Entries(owner, place, torch.ones_like(owner, dtype=torch.bool))
    ends = counts.cumsum(0)
    slot = torch.arange(capacity(ends[-1]), device=counts.device)
    owner, valid = owners(ends, slot), slot < ends[-1]
    return Entries(owner, (slot + (starts - ends + counts).index_select(0, owner)) * valid, valid)


def owners(ends: Tensor, slot: Tensor) -> Tensor:
    """The segment of each slot. Padding is dealt out, since atomics on one address are slow."""
    return torch.searchsorted(ends, slot, right=True).where(slot < ends[-1], slot % len(ends))


def dealt(places: Tensor, size: int) -> Tensor:
    """Places below `size` as they are, and any such place for the others. See `owners`."""
    return places % size if places.is_cuda else places.clamp(max=size - 1)
