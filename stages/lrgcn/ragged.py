"""Lists of unequal lengths, read with exact sizes on a CPU and with fixed shapes on a GPU.

An exact size must be read back from the device, which stalls a GPU. There, every read is padded
to the most entries that so many lists could hold, and `valid` marks the real ones.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kgrctl.graph import offsets, ranges


def fixed_shapes(device: torch.device) -> bool:
    return device.type != "cpu"


class Entries(NamedTuple):
    owner: Tensor  # ascending: which of the requested lists holds each entry
    place: Tensor  # its position among all entries
    valid: Tensor


def spread(starts: Tensor, counts: Tensor, capacity: int | None) -> Entries:
    """Concatenate `range(start, start + count)`, padded to `capacity` if there is one."""
    if capacity is None:
        owner, place = ranges(starts, counts)
        return Entries(owner, place, torch.ones_like(owner, dtype=torch.bool))
    ends, slot = counts.cumsum(0), torch.arange(capacity, device=counts.device)
    owner = torch.searchsorted(ends, slot, right=True).clamp_(max=len(counts) - 1)
    valid = slot < ends[-1]
    return Entries(owner, (slot + (starts - ends + counts)[owner]) * valid, valid)


class Lists:
    """List i holds the entries `ptr[i]:ptr[i + 1]` of arrays that are kept elsewhere."""

    def __init__(self, counts: Tensor) -> None:
        self.counts, self.ptr = counts, offsets(counts)

    @cached_property
    def longest(self) -> int:
        return int(self.counts.max())

    def read(self, lists: Tensor) -> Entries:
        capacity = len(lists) * self.longest if fixed_shapes(lists.device) else None
        return spread(self.ptr[lists], self.counts[lists], capacity)

    def pick(self, lists: Tensor) -> Tensor:
        """A random entry of each list."""
        draw = torch.rand(lists.shape, dtype=torch.float64, device=lists.device)
        return self.ptr[lists] + (draw * self.counts[lists]).long()


def sample(weights: Tensor, count: int) -> Tensor:
    """Indices drawn in proportion to the weights, by systematic sampling. All may be zero."""
    ends = weights.double().cumsum(0)
    marks = torch.arange(count, device=ends.device) + torch.rand_like(ends[:1])
    return torch.searchsorted(ends, marks * ends[-1] / count, right=True).clamp_(max=len(ends) - 1)


def segment_max(values: Tensor, owner: Tensor, segments: int, empty: float) -> Tensor:
    return values.new_full((segments,), empty).scatter_reduce_(0, owner, values, "amax")
