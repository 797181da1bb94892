"""Score the entities that a query reached by their text, given its relation and its subject's."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.errors import UserError
from kgrctl.inference.batches import in_tiles
from kgrctl.kernels import Kernels
from kgrctl.text.stored import Text

WIDTH, HIDDEN = 256, 256  # principal components that are kept; and of the network
SAMPLE, CHUNK = 20_000, 2**14  # vectors that choose those components, and are projected at once
LENGTH, GAIN = 4, 3


class Words(NamedTuple):
    vectors: Tensor  # [T + 1, WIDTH]; the last is zero
    row: Tensor  # [N + 1]: each entity's. Entity N is padding.

    @classmethod
    def of(cls, text: Text, basis: Tensor) -> Words:
        if text.vectors.shape[1] != len(basis):
            raise UserError(
                f"The start was trained on vectors of width {len(basis)}, and these have "
                f"{text.vectors.shape[1]}. Give embed-text the same encoder, or drop --start."
            )
        parts = [LENGTH * x.to(basis) @ basis for x in text.vectors.split(CHUNK)]
        row = F.pad(text.row, (0, 1), value=-1) % (len(text.vectors) + 1)
        return cls(torch.cat([*parts, basis.new_zeros(1, WIDTH)]), row.to(basis.device))


def components(text: Text) -> Tensor:
    """[W, WIDTH]: the main axes of the vectors, then zeros if those are narrower."""
    sample = text.vectors[:: -(-len(text.vectors) // SAMPLE)].double()
    axes = torch.linalg.svd(sample.T @ sample).U[:, :WIDTH].float()
    return F.pad(axes, (0, WIDTH - axes.shape[1]))


class WordScores(nn.Module):
    """It predicts the answer's vector. It starts by adding nothing to any score."""

    basis: Tensor

    def __init__(self, kinds: int, basis: Tensor) -> None:
        super().__init__()
        self.register_buffer("basis", basis.clone())
        self.up = nn.Parameter(0.1 * torch.randn(WIDTH, HIDDEN))
        self.down = nn.Parameter(torch.zeros(HIDDEN, WIDTH))
        own = {"alike": torch.zeros(kinds, 1), "shift": 0.3 * torch.randn(kinds, HIDDEN)}
        own |= {name: torch.zeros(kinds, WIDTH) for name in ("scale", "usual")}
        self.learnt = nn.ParameterDict(own)

    def forward(
        self, words: Words, subject: Tensor, relation: Tensor, entity_BW: Tensor, kernels: Kernels
    ) -> Tensor:
        given = words.vectors[words.row[subject]], relation
        (wanted,) = self._predict(*given) if self.training else in_tiles(self._predict, *given)
        query = torch.arange(len(subject), device=subject.device).repeat_interleave(
            entity_BW.shape[1]
        )
        row = words.row.take(entity_BW.flatten())
        if self.training:  # the kernel would allocate a gradient for the whole table
            rows, row = row.unique(return_inverse=True)
            words = words._replace(vectors=words.vectors.index_select(0, rows))
        return kernels.pair_dots(wanted, words.vectors, query, row).view_as(entity_BW)

    def _predict(self, own: Tensor, relation: Tensor) -> tuple[Tensor]:
        of = {name: rows.index_select(0, relation) for name, rows in self.learnt.items()}
        direct = own * (of["alike"] + of["scale"]) + of["usual"]
        return (GAIN * direct + F.relu(own @ self.up + of["shift"]) @ self.down,)
