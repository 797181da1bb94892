"""The bookkeeping of a batch's search: its nodes, their features and PageRank, and its memory."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Kernels, Messages, Nodes, View
from kgrctl.kernels.reaching import Frontier, personalised_pagerank
from kgrctl.kernels.spec import Limits

from .config import MokgrConfig
from .context import GraphContext
from .features import Encoded, Features
from .memory import BatchMemory


class Search:
    """`nodes` are those kept so far. `origin` and `number` are as from `Frontier.joined`."""

    origin: Tensor
    number: Tensor

    def __init__(
        self,
        config: MokgrConfig,
        kernels: Kernels,
        memory: BatchMemory,
        context: GraphContext,
        view: View[Graph],
        nodes: Nodes,
        mass: Tensor | None,
        features: Features | None,
    ) -> None:
        self.config, self.kernels, self.memory = config, kernels, memory
        self.view, self.features, self.nodes, self.mass = view, features, nodes, mass
        self.active = torch.ones_like(nodes.counts, dtype=torch.bool)
        self.encoded = self.encode(self.nodes)
        self.subgraph: Nodes | None = None
        if context.subgraphs:  # (25)-(27)
            share, edges = context.subgraphs
            size = max(1, round(share * view.graph.entities))
            memory.follow(self.nodes, edges)
            self.subgraph, _ = personalised_pagerank(kernels, view, nodes.entity, size, edges)

    def encode(self, nodes: Nodes, earlier: Encoded | None = None) -> Encoded:
        if self.features is None:
            return Encoded(torch.zeros_like(nodes.entity))
        return self.features.encode(nodes, earlier)

    def look_ahead(self, depth: int, sent: Messages) -> Frontier:
        """The edges that a layer follows, and the new nodes at their ends."""
        config, view = self.config, self.view
        limits = Limits(*config.limits(depth)) if config.edge_budget else None
        self.memory.follow(self.nodes, config.edge_budget)
        given = view, self.nodes, self.active, self.mass, limits, sent
        frontier = Frontier.beyond(self.kernels, *given)
        if self.subgraph:
            rows = self.subgraph.find(frontier.new.query, frontier.new.entity, view.graph.entities)
            frontier, _ = frontier.where(rows >= 0)
        self.memory.need(len(self.nodes) + len(frontier.new))
        return frontier

    def keep(self, frontier: Frontier) -> None:
        """(23): add the frontier's new nodes, and drop the queries that have stopped."""
        self.nodes, self.origin, self.number = frontier.joined(self.active)
        self.mass, added = frontier.mass(self.number), self.encode(frontier.new, self.encoded)
        self.encoded = added._replace(
            row=torch.cat([self.encoded.row, added.row]).take(self.origin)
        )
        self.memory.keep(len(self.nodes))
