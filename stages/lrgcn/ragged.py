"""Lists of unequal lengths, and sampling from them."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.graph.adjacency import offsets
from kgrctl.graph.padding import Entries, spread


class Lists:
    """List i holds the entries `ptr[i]:ptr[i + 1]` of arrays that are kept elsewhere."""

    def __init__(self, counts: Tensor) -> None:
        self.counts, self.ptr = counts, offsets(counts)

    def read(self, lists: Tensor) -> Entries:
        return spread(self.ptr[lists], self.counts[lists])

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
