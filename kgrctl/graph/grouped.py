"""Entries that each belong to one query."""

from __future__ import annotations

import torch
from torch import Tensor


def first_of_each(query: Tensor, merit: Tensor, k: int) -> Tensor:
    """The places of each query's k best entries, grouped by query and best first."""
    order = merit.argsort(descending=True, stable=True)
    order = order[query[order].argsort(stable=True)]
    return order[place_in_query(query[order]) < k]


def place_in_query(query: Tensor) -> Tensor:
    """For entries that are grouped by ascending query, how many of its own precede each."""
    return torch.arange(len(query), device=query.device) - torch.searchsorted(query, query)
