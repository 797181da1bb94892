"""MoKGR with learnt vectors, for relations that it knows by name."""

from __future__ import annotations

import re
from dataclasses import replace

import torch
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Kernels, Nodes, View
from kgrctl.scoring import Card

from .config import MokgrConfig
from .context import GraphContext, Subgraphs
from .entities import Encodings, EntityEncoder, EntityFeatures
from .inheriting import inherit
from .propagation import Beginning, Propagation
from .relations import NamedLayer
from .scorer import MokgrScorer

MOST_PROJECTED = 2**17  # profiles, up to which ranking projects all for every layer in advance
# The weights that have a row for each directed relation, and one for the self-loop.
BY_RELATION = re.compile(r"start\.weight|layers\.\d+\.relations\..*|profiles\.(first|relation|own)")


class MoKGR(Propagation):
    def __init__(self, config: MokgrConfig, card: Card, kernels: Kernels) -> None:
        kinds = 2 * len(card.relations) + 1
        layers = [NamedLayer(config, kinds) for _ in range(config.max_length)]
        super().__init__(config, layers, kernels)
        self.card, self.projections = card, [layer.describe for layer in layers if config.profiles]
        self.start = nn.Embedding(kinds, config.width) if config.message == "affine" else None
        self.profiles = EntityEncoder(config, kinds, self.node_kernels) if config.profiles else None

    def bind(
        self, dataset: Dataset, subgraphs: Subgraphs | None = None, memory: float = torch.inf
    ) -> MokgrScorer:
        """A scorer for any graph whose relations the model knows by name."""
        model, rows = self, self.card.rows(dataset)
        if rows != list(range(2 * len(self.card.relations) + 1)):
            card = Card.of(dataset, self.card.features, self.card.hides_pairs)
            model = MoKGR(self.config, card, self.kernels).to(dataset.device)
            inherit(model, self.state_dict(), rows, BY_RELATION)
        return MokgrScorer(model, GraphContext.of(dataset, self.card.features, subgraphs, memory))

    def with_encodings(self, context: GraphContext) -> GraphContext:
        """Add what the current weights make of all the graph's profiles."""
        if self.profiles is None or context.profiles is None:
            return context
        features = self.profiles.encode_all(context.profiles)
        few = self.training or len(features) <= MOST_PROJECTED
        tables = [project(features) for project in self.projections if few]
        return replace(context, encodings=Encodings(features, tables))

    def begin(
        self, context: GraphContext, view: View[Graph], subject: Tensor, relation: Tensor
    ) -> Beginning:
        features = None
        if self.profiles and context.profiles:
            given = context.profiles, context.encodings, view, subject, relation
            features = EntityFeatures(self.profiles, self.projections, self.kernels, *given)
        zeros = torch.zeros(len(subject), self.config.width, device=subject.device)
        states = self.start(relation) if self.start else zeros
        return Beginning(Nodes.one_each(subject), states, features, relation)
