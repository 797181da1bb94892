"""MoKGR (Du et al., 2025), Algorithm 1. Numbers in brackets are the paper's equations.

A query starts from its subject. Each layer reaches the kept nodes' neighbours, lets the pruning
experts choose which of them to keep, and passes messages to all that are kept. The length experts
decide which layers' scores count. No parameter belongs to an entity. A subclass supplies the two
encoders, of relations and of entities.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.graph.adjacency import Graph
from kgrctl.graph.padding import maybe
from kgrctl.kernels import Kernels, Nodes, View
from kgrctl.kernels.reaching import Frontier
from kgrctl.stage import plugin

from .config import MokgrConfig
from .context import GraphContext
from .features import Features
from .gates import BinaryGate, Choice, NoisyTopK
from .kernels import Summary, beside
from .layer import GruCell, Layer, LayerPass
from .listing import Outcome, Scored, mix
from .memory import BatchMemory
from .pruners import Candidates
from .search import Search


class Beginning(NamedTuple):
    nodes: Nodes  # a query's first row is its subject
    states: Tensor
    features: Features | None
    asking: Any  # what the layers need to know of each query's relation
    mass: Tensor | None = None  # of PageRank, unless the subjects have all of it
    scores: Tensor | None = None  # which the nodes have besides their priors


class Propagation(nn.Module, ABC):
    def __init__(self, config: MokgrConfig, layers: Sequence[Layer], kernels: Kernels) -> None:
        super().__init__()
        self.config, self.kernels, self.node_kernels = config, kernels, beside(kernels)
        width, gate = config.width, partial(NoisyTopK, config.width, noise=config.noise)
        self.layers = nn.ModuleList(layers)
        self.cell = GruCell(width) if config.update == "gru" else None
        self.length_gate = gate(len(config.lengths), config.top_lengths, config.length_temperature)
        pruners = len(config.pruner_names), config.top_pruners, config.pruning_temperature
        self.pruning_gates = nn.ModuleList(gate(*pruners) for _ in layers)
        self.pruners = [plugin("kgrctl.pruners", name) for name in config.pruner_names]
        self.binary_gate = BinaryGate(width, config.stop_threshold) if config.binary_gate else None

    @abstractmethod
    def begin(
        self, context: Any, view: View[Graph], subject: Tensor, relation: Tensor
    ) -> Beginning:
        """Where the queries start, and how they see the graph."""

    def forward(
        self,
        context: GraphContext,
        view: View[Graph],
        subject: Tensor,
        relation: Tensor,
        trace: bool = False,
    ) -> Outcome:
        config, layers = self.config, list[Layer](self.layers)  # type: ignore[arg-type]
        begun = self.begin(context, view, subject, relation)
        nodes, states, features, asking, mass, _ = begun
        memory = BatchMemory(config, self.kernels, context, len(subject), self.training)
        search = Search(config, self.kernels, memory, context, view, nodes, mass, features)
        readers = layers[0].key, layers[0].score, states[: len(subject)]
        summary = self.node_kernels.summarise(search.nodes, states, *readers)
        scored, pruning, variation, passes = [], {}, {}, []

        for length, layer in enumerate(layers, 1):
            sent, asked = layer.messages(states, summary.keys, asking)  # (12), (13)
            frontier, keepers = search.look_ahead(length, sent), None
            parts = length, layer, layers[length % len(layers)], self.cell, search.features
            work = LayerPass(self.kernels, self.node_kernels, *parts, frontier, sent, asked)
            if maybe(crowded := frontier.new.counts > config.budget(length)):  # (24)
                choice = self.choose_pruners(work, summary)
                frontier, keepers = _union(frontier, self.prune(search, work, crowded), choice)
                pruning[length] = choice.weights * crowded[:, None]
            search.keep(frontier)
            nodes, active = search.nodes, search.active
            states, _ = work.advance(nodes, search.origin, search.number, search.encoded)  # (14)
            summary = work.read(nodes, states)
            passes += [(work, nodes, search.number)] * trace

            if self.binary_gate and self.training:  # (17)
                states = states * nodes.each(self.binary_gate(summary, nodes.counts)[None]).T
                summary = work.read(nodes, states)
            if length < config.lengths[0]:
                continue
            if length == config.lengths[0]:  # (3), (4), (16); a query's first row is its subject
                first = states.index_select(0, nodes.ptr[:-1].clamp(max=len(nodes) - 1))
                lengths = self.length_gate(first, asked, with_load=True)
            expert, score = length - config.lengths[0], summary.score  # (2)
            if keepers is not None:
                score = score * _keepers_weight(search, len(frontier.kept), keepers, choice)
            scored.append(Scored(nodes, search.encoded, score, lengths.weights[:, expert] * active))
            if self.binary_gate and not self.training and 2 * length >= len(layers):  # (18)
                found = self.binary_gate.variation(summary, nodes.counts)
                variation[length] = found.where(active & lengths.chosen[:, expert], torch.nan)
                active = active & ~(variation[length] > self.binary_gate.threshold)
            search.active = active & lengths.chosen[:, expert + 1 :].any(1)
            if not maybe(search.active):
                break

        entity, scores = mix(scored, features, view, config.most_nodes)  # (5)
        if begun.scores is not None:
            scores = scores.index_put((begun.nodes.query, begun.nodes.place), begun.scores, True)
        return Outcome(entity, scores, features, lengths, pruning, variation, passes)

    def choose_pruners(self, work: LayerPass, summary: Summary) -> Choice:
        """(20). The context pools the nodes that the query has kept so far."""
        pooled = summary.total / work.sources.counts.clamp(min=1)[:, None]
        if self.config.pruner_weights == "gated":
            return self.pruning_gates[work.depth - 1](pooled, work.asked)
        every = pooled.new_ones(len(pooled), len(self.config.pruner_names), dtype=torch.float64)
        return Choice(every.bool(), every / every.shape[1], every)

    @torch.no_grad()
    def prune(self, search: Search, work: LayerPass, crowded: Tensor) -> Tensor:
        """[experts, M]: the new nodes that each expert would keep. Within budget, that is all."""
        new = work.frontier.new
        judged, rows = work.frontier.where(crowded.index_select(0, new.query))
        nodes, encoded = judged.new, search.encode(judged.new)
        states, attention = work.advance(nodes, judged.number, judged.number, encoded)
        summary = work.read(nodes, states)
        score = summary.score
        if work.features:
            score = score + work.features.prior(nodes.query, nodes.entity, encoded)
        candidates = Candidates(search.view.graph, nodes, states, score, attention, summary.cosine)
        merit = torch.stack([pruner(candidates).float() for pruner in self.pruners])
        chosen = self.kernels.top(nodes, merit, self.config.budget(work.depth))
        kept_by = crowded.new_ones(len(merit), len(new) + 1)  # the last column is for padding
        return kept_by.scatter_(1, rows.expand_as(merit), chosen)


def _union(frontier: Frontier, kept_by: Tensor, choice: Choice) -> tuple[Frontier, Tensor]:
    """(6): the nodes that a chosen expert kept, and which experts kept each."""
    chosen = choice.chosen.T.gather(1, frontier.new.query.expand(len(kept_by), -1))
    frontier, rows = frontier.where((kept_by[:, :-1] & chosen).any(0))
    return frontier, kept_by.gather(1, rows.expand(len(kept_by), -1))


def _keepers_weight(search: Search, earlier: int, keepers: Tensor, choice: Choice) -> Tensor:
    """(21): each node's sum over the experts that kept it. Nodes kept earlier have weight 1."""
    keepers = F.pad(keepers, (earlier, 0)).gather(1, search.origin.expand(len(keepers), -1))
    return (search.nodes.each(choice.weights.T.float()) * keepers).sum(0) + (
        search.origin < earlier
    )
