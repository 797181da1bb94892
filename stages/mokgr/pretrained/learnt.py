"""What training on one graph adds to the pretrained model, for that graph's own relations."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .numbers import TERMS

RANK = 8  # ways in which a relation's vector may vary with the relation that is asked
GAIN = 4  # they start from nothing, so they must move faster than the pretrained weights


class LearntVectors(nn.Module):
    """Each weight has a row for each directed relation, and one for the self-loop.

    A fresh row changes nothing, so a new relation is known by its statistics alone.
    """

    def __init__(self, kinds: int, width: int, tables: int, numbers: int = 0) -> None:
        super().__init__()
        self.edge, self.asked, self.basis, self.tables = (
            nn.Parameter(torch.zeros(kinds, *shape))
            for shape in ([width], [width], [RANK, width], [tables])
        )
        self.mix = nn.Parameter(torch.randn(kinds, RANK) / RANK**0.5 / GAIN)
        self.numbers = nn.Parameter(torch.zeros(kinds, numbers, TERMS)) if numbers else None

    def of_relations(self, asked: Tensor) -> Tensor:
        """[Q, R - 1, D], to add to the vectors of all relations but the self-loop."""
        pairs = torch.einsum("qk,rkd->qrd", GAIN * self.mix[asked], self.basis[:-1])
        return GAIN * (pairs + self.edge[:-1] + self.asked[asked, None])

    def of_tables(self) -> Tensor:
        """[R, T], to add to what the layers make of those vectors."""
        return GAIN * self.tables

    def of_numbers(self, asked: Tensor) -> Tensor:
        """[Q, attributes, TERMS]: the weights of `Numbers.scores`."""
        assert self.numbers is not None
        return GAIN * self.numbers.index_select(0, asked)
