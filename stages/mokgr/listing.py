"""Gather the layers' scores into one row for each query, over the entities that it reached."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.graph import padding
from kgrctl.kernels import SPARE, Nodes, View

from .features import Encoded, Features
from .gates import Choice
from .layer import LayerPass


@dataclass
class Outcome:
    entity: Tensor  # [B, W]: see `mix`
    scores: Tensor  # [B, W]
    features: Features | None
    lengths: Choice
    pruning: dict[int, Tensor]  # by layer: expert weights [B, experts], 0 where none was needed
    variation: dict[int, Tensor]  # by layer: what (18) tested, NaN where it did not apply
    passes: list[
        tuple[LayerPass, Nodes, Tensor]
    ]  # if traced, with the kept nodes and their numbers

    @property
    def background(self) -> Tensor:
        """[B, classes]. Without profiles, an entity that was not reached scores 0."""
        if self.features is None:
            return self.scores.new_zeros(len(self.scores), 1)
        assert self.features.background is not None
        return self.features.background


class Scored(NamedTuple):
    """What one layer makes of the nodes that it kept."""

    nodes: Nodes
    encoded: Encoded
    score: Tensor  # [M]
    weight: Tensor  # [B]: the length expert's, or 0 for a query that has stopped


def mix(
    layers: list[Scored], features: Features | None, view: View, most: int
) -> tuple[Tensor, Tensor]:
    """(5): the reached entities [B, W], padded with N, and their priors plus weighted scores.

    A query keeps at most `most` nodes. Weights are renormalised over the layers that ran. A hidden
    answer is listed even if it was not reached, since its profile is not that of its class.
    """
    entities, queries = view.graph.entities, len(view.hidden)
    counts = torch.stack([layer.nodes.counts for layer in layers])
    width = padding.largest(counts, min(most, entities)) + 1
    cells = [layer.nodes.cells(width, layer.nodes.place.clamp(0, width - 2)) for layer in layers]
    slot = torch.arange(queries * width + SPARE, device=view.hidden.device)
    entity = torch.full_like(slot, entities)
    row = torch.zeros_like(slot) if view.is_whole else padding.dealt(slot, 2 * queries)
    for layer, own in zip(layers, cells, strict=True):
        entity.scatter_(0, own, layer.nodes.entity)
        row.scatter_(0, own, layer.encoded.row)
    entity, row = (table[:-SPARE].view(queries, width) for table in (entity, row))
    if not view.is_whole:
        answer = view.hidden[:, 1]
        entity[:, -1] = answer.masked_fill((entity == answer[:, None]).any(1), entities)
        row[:, -1] = 2 * slot[:queries] + 1

    scores = torch.zeros_like(slot, dtype=torch.float32)
    if features:
        listed = slot[:queries].repeat_interleave(width), entity.flatten().clamp(max=entities - 1)
        prior = features.prior(*listed, layers[-1].encoded._replace(row=row.flatten()))
        scores = F.pad(prior, (0, SPARE))
    weights = torch.stack([layer.weight for layer in layers])
    for layer, own, share in zip(layers, cells, (weights / weights.sum(0)).float(), strict=True):
        scores.index_add_(0, own, layer.score * layer.nodes.each(share[None])[0])
    return entity, scores[:-SPARE].view(queries, width)
