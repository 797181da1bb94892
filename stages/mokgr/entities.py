"""The entity encoder: features and a prior score, from each entity's profile."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.graph.adjacency import Graph, invert
from kgrctl.graph.hiding import View
from kgrctl.graph.padding import distinct
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.inference.batches import batch_size_for, in_tiles
from kgrctl.kernels import Kernels, Nodes

from .config import MokgrConfig
from .features import Encoded, Features
from .gates import mlp
from .kernels.spec import NodeKernels, log_counts

CHUNK = 2**16  # profiles encoded at once


class EntityEncoder(nn.Module):
    def __init__(self, config: MokgrConfig, kinds: int, kernels: NodeKernels) -> None:
        super().__init__()
        self.kernels = kernels
        self.light, wide, features = config.light_profiles, 4 * config.width, 2 * config.width
        hidden = features if self.light else wide
        self.first = nn.Parameter(torch.randn(kinds, hidden) * 0.2)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.second = None if self.light else nn.Linear(hidden, features)
        self.deeper = (
            mlp(features, hidden, features) if config.deep_profiles and not self.light else None
        )
        self.relation = nn.Parameter(torch.randn(kinds, features) * 0.5)
        self.asking = mlp(2 * features, wide, features).double()
        self.own = nn.Parameter(torch.full((kinds, 2), float(self.light)))

    def encode(self, index: ProfileIndex, profile: Tensor) -> Tensor:
        """[profiles, 2D]. `len(index)` stands for an empty profile."""
        return self._finish(self.kernels.profile_sums(index, profile, self.first))

    def encode_all(self, index: ProfileIndex) -> Tensor:
        every = torch.arange(len(index), device=self.first.device)
        if len(index) <= CHUNK:
            return self.encode(index, every)
        features = self.relation.new_empty(len(index), self.relation.shape[1])
        for start in range(0, len(index), CHUNK):
            features[start : start + CHUNK] = self.encode(index, every[start : start + CHUNK])
        return features

    def encode_ends(self, view: View[Graph]) -> tuple[Tensor, Tensor]:
        """The counts [B, 2, R] of each query's ends as it sees them, and their features."""
        counts = view.counts_at_ends()
        return counts, self._finish(log_counts(counts) @ self.first)

    def _finish(self, sums: Tensor) -> Tensor:
        hidden = sums + self.first_bias
        if self.second is None:
            return hidden.relu_()
        if self.deeper is None:
            return self.second(F.relu(hidden))
        features = self.second(F.relu(F.layer_norm(hidden, hidden.shape[-1:])))
        return features + self.deeper(F.layer_norm(features, features.shape[-1:]))

    def counted(self, relation: Tensor) -> Tensor:
        """The relation whose count enters each query's prior directly."""
        return invert(relation, len(self.first) // 2) if self.light else relation


class Encodings(NamedTuple):
    """What the current weights make of all of a graph's profiles."""

    features: Tensor  # [U, 2D]
    tables: list[Tensor]  # the features projected for each layer, unless they are too many


class EntityFeatures(Features):
    """The entities as one batch sees them.

    Without `Encodings`, it encodes only the profiles that the batch reaches, as it reaches them.
    """

    def __init__(
        self,
        encoder: EntityEncoder,
        projections: list[nn.Linear],
        kernels: Kernels,
        index: ProfileIndex,
        encodings: Encodings | None,
        view: View[Graph],
        subject: Tensor,
        relation: Tensor,
    ) -> None:
        self.encoder, self.kernels, self.index, self.encodings = encoder, kernels, index, encodings
        self.view, self.counted, self.projections = view, encoder.counted(relation), projections
        self.weights = encoder.own.index_select(0, relation)
        self._tables: dict[int, Tensor] = {}
        if view.is_whole:
            assert encodings, "training hides edges, and ranking has encodings"
            of_subject = encodings.features.index_select(0, index.of_entity.take(subject))
            self.ends = encoder.relation[:0]
        else:
            counts, ends = encoder.encode_ends(view)
            of_subject, self.ends = ends[:, 0], ends.flatten(0, 1)
        question = torch.cat(
            [of_subject.double(), encoder.relation.index_select(0, relation).double()], 1
        )
        self.asking = encoder.asking(question).float() / of_subject.shape[1] ** 0.5
        if not view.is_whole:
            self.of_ends = self._prior_of_edited(counts, ends).flatten()
        self.background = self._prior_of_all(encodings.features) if encodings else None

    def encode(self, nodes: Nodes, earlier: Encoded | None = None) -> Encoded:
        row, features = self.index.of_entity.take(nodes.entity), None
        if not self.encodings:
            features = (
                self.ends if earlier is None or earlier.features is None else earlier.features
            )
            profile, row = distinct(row, len(self.index))
            row, features = (
                row + len(features),
                torch.cat([features, self.encoder.encode(self.index, profile)]),
            )
        elif len(self.ends):
            row = row + len(self.ends)
        return Encoded(self.rows_with_ends(nodes, row), features)

    def table(self, depth: int, encoded: Encoded) -> tuple[Tensor, Tensor]:
        project = self.projections[depth - 1]
        if encoded.features is not None:
            return project(encoded.features), encoded.row
        assert self.encodings
        (features, tables), ends = self.encodings, len(self.ends)
        if not tables:  # there are too many profiles to project them all
            rows, row = distinct(encoded.row, ends + len(features))
            edited = self.ends.index_select(0, rows[rows < ends])
            chosen = torch.cat([edited, features.index_select(0, rows[len(edited) :] - ends)])
            return _project(project, chosen), row
        if ends and depth not in self._tables:
            table = tables[depth - 1]
            with torch.set_grad_enabled(table.requires_grad):  # pruning, which asks first, has none
                self._tables[depth] = torch.cat([_project(project, self.ends), table])
        return self._tables.get(depth, tables[depth - 1]), encoded.row

    def prior(self, query: Tensor, entity: Tensor, encoded: Encoded) -> Tensor:
        row, ends = encoded.row, len(self.ends)
        if self.background is not None:
            cells = (row - ends).clamp_(min=0).add_(query, alpha=len(self.index))
            prior = self.background.view(-1).index_select(0, cells)
        else:
            assert encoded.features is not None
            profile = self.index.of_entity.take(entity)
            counts = self.index.count(profile, self.counted.take(query), self.kernels)
            prior = self.kernels.pair_dots(self.asking, encoded.features, query, row)
            prior = prior + _by_count(self.weights.index_select(0, query), counts)
        return self.prior_with_ends(prior, row)

    def prior_of_sample(self, entity: Tensor) -> Tensor:
        profile = self.index.of_entity.take(entity)
        counts = self.index.count(profile, self.counted[:, None], self.kernels)
        features = self.encoder.encode(self.index, profile)
        return self.asking @ features.T + _by_count(self.weights[:, None], counts)

    def prior_of_decoys(self, others: View[Graph]) -> Tensor:
        """[B, K]: each query's prior for the ends of some other queries, as those see them.

        Hiding an edge can make a profile that no real entity has. If such profiles were only ever
        answers, the model would put them first on any graph that does have them.
        """
        found = self.encoder.encode_ends(others)
        return self._prior_of_edited(*(t.view(len(self.asking), -1, t.shape[2]) for t in found))

    def _prior_of_all(self, features: Tensor) -> Tensor:
        """[B, U]."""
        if self.encoder.training:
            table = self.asking @ features.T
        else:
            size = batch_size_for(len(features), 256 if features.is_cuda else 32, features.device)
            (table,) = in_tiles(lambda tile: (tile @ features.T,), self.asking, size=size)

        def term(query: Tensor, counts: Tensor) -> Tensor:
            slope, step = self.weights.index_select(0, query).T
            return slope * log_counts(counts) + step

        return self.index.add_by_count(table, self.counted, term)

    def _prior_of_edited(self, counts: Tensor, features: Tensor) -> Tensor:
        counts = counts.gather(2, self.counted[:, None, None].expand(-1, counts.shape[1], 1))
        by_count = _by_count(self.weights[:, None], counts[:, :, 0])
        return (features * self.asking[:, None]).sum(2) + by_count


def _project(project: nn.Linear, features: Tensor) -> Tensor:
    if project.training or not len(features):
        return project(features)
    return in_tiles(lambda tile: (project(tile),), features, size=1024)[0]


def _by_count(weights: Tensor, counts: Tensor) -> Tensor:
    return weights[..., 0] * log_counts(counts) + weights[..., 1] * (counts > 0)
