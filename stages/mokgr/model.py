"""MoKGR (Du et al., 2025), Algorithm 1. Numbers in brackets are the paper's equations.

A query starts from its subject. Each layer reaches the kept nodes' neighbours, lets the pruning
experts choose which of them to keep, and passes messages to all that are kept. The length experts
decide which layers' scores count. No parameter belongs to an entity.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.graph import Graph
from kgrctl.kernels import Kernels, Messages, Nodes, Summary, View

from .config import MokgrConfig
from .gates import BinaryGate, Choice, NoisyTopK
from .layer import GruCell, Layer
from .profiles import Census, Described, Profiles


@dataclass(frozen=True)
class World:
    """A graph as the current weights see it. Ranking builds it once; training, at every step."""

    graph: Graph
    census: Census | None = None
    features: Tensor | None = None  # [U, 2D]
    tables: list[Tensor] = field(default_factory=list)  # the features, projected for each layer


@dataclass
class Outcome:
    scores: Tensor  # [B, N]; without profiles, an unreached entity scores 0
    lengths: Choice
    pruning: dict[int, Tensor]  # by layer: expert weights [B, experts], 0 where none was needed
    variation: dict[int, Tensor]  # by layer: what (18) tested, NaN where it did not apply


class MoKGR(nn.Module):
    def __init__(self, config: MokgrConfig, relations: int, kernels: Kernels) -> None:
        super().__init__()
        self.config, self.kernels = config, kernels
        kinds, width, depth = 2 * relations + 1, config.width, config.max_length
        gate = partial(NoisyTopK, width, noise=config.noise)
        self.layers = nn.ModuleList(Layer(config, kinds) for _ in range(depth))
        self.cell = GruCell(width) if config.update == "gru" else None
        self.start = nn.Embedding(kinds, width) if config.message == "affine" else None
        self.profiles = Profiles(kinds, width) if config.profiles else None
        self.length_gate = gate(len(config.lengths), config.top_lengths, config.length_temperature)
        pruners = len(config.pruner_names), config.top_pruners, config.pruning_temperature
        self.pruning_gates = nn.ModuleList(gate(*pruners) for _ in range(depth))
        self.binary_gate = BinaryGate(width, config.stop_threshold) if config.binary_gate else None

    def survey(self, graph: Graph, census: Census | None) -> World:
        if self.profiles is None or census is None:
            return World(graph)
        features = self.profiles.encode(census.bags)
        if self.training:
            return World(graph, census, features)
        tables = [layer.describe(features) for layer in self.layers]
        return World(graph, census, features.double(), tables)

    def forward(self, world: World, view: View, subject: Tensor, relation: Tensor) -> Outcome:
        config, kernels, queries = self.config, self.kernels, len(subject)
        described = self.profiles and self.profiles(
            world.census, world.features, view, subject, relation
        )
        nodes = Nodes.one_each(subject)
        states = (
            self.start(relation)
            if self.start
            else self.layers[0].key.new_zeros(queries, config.width)
        )
        summary = kernels.summarise(nodes, states, self.layers[0].key, self.layers[0].score, states)
        active = torch.ones_like(subject, dtype=torch.bool)
        scored, pruning, variation = [], {}, {}

        for length, layer in enumerate(self.layers, 1):
            asked = layer.relation[relation]  # w_rq
            sent = layer.messages(states, summary.keys, relation)
            table = described and (
                world.tables[length - 1] if world.tables else layer.describe(described.features)
            )
            next_key = self.layers[length % config.max_length].key
            toward = F.normalize(asked.detach().double()).float()
            read = partial(
                kernels.summarise, key_AD=next_key, score_D=layer.score, toward_BD=toward
            )
            advance = partial(self.advance, layer, view, nodes, sent, described, table)

            new, shares = kernels.expand(view, nodes, active), None
            crowded = new.counts > config.budget(length)
            if crowded.any():
                pooled = summary.total / nodes.counts.clamp(min=1)[:, None]
                choice = self.choose_pruners(length, pooled, asked)
                kept_by = self.prune(new, crowded, config.budget(length), advance, read, described)
                new, shares = _union(new, kept_by, choice)
                pruning[length] = choice.weights * crowded[:, None]
            old, (nodes, origin) = len(nodes), nodes.extend(new, active)
            states, _ = advance(nodes, origin)
            summary = read(nodes, states)

            if self.binary_gate and self.training:  # (17)
                factor = self.binary_gate(summary, nodes.counts)
                states = states * factor.index_select(0, nodes.query)[:, None]
                summary = read(nodes, states)
            if length < config.lengths[0]:
                continue
            if length == config.lengths[0]:  # a query's first row is its subject
                lengths = self.length_gate(states[nodes.ptr[:-1]], asked, with_load=True)
            expert, score = length - config.lengths[0], summary.score
            if shares is not None:  # (21); nodes kept earlier have weight 1
                score = score * F.pad(shares, (old, 0), value=1).index_select(0, origin)
            scored.append((nodes, score, lengths.weights[:, expert] * active))
            if self.binary_gate and not self.training and 2 * length >= config.max_length:  # (18)
                tested = active & lengths.chosen[:, expert]
                found = self.binary_gate.variation(summary, nodes.counts)
                variation[length] = found.where(tested, torch.nan)
                active = active & ~(variation[length] > self.binary_gate.threshold)
            active = active & lengths.chosen[:, expert + 1 :].any(1)
            if not active.any():
                break

        scores = described.prior_BN if described else states.new_zeros(queries, view.graph.entities)
        return Outcome(_mix(scores, scored), lengths, pruning, variation)

    def advance(
        self,
        layer: Layer,
        view: View,
        sources: Nodes,
        sent: Messages,
        described: Described | None,
        table: Tensor | None,
        targets: Nodes,
        origin: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """(12)-(14): the targets' next states, and the largest attention that reached each."""
        how = self.config.aggregation
        aggregate, attention = self.kernels.propagate(view, sources, targets, sent, how)
        features = (table, described.rows(targets)) if described and table is not None else None
        states = layer.update(self.kernels, self.cell, aggregate, sent.states, origin, features)
        return states, attention

    def choose_pruners(self, length: int, pooled: Tensor, asked: Tensor) -> Choice:
        if self.config.pruner_weights == "gated":
            return self.pruning_gates[length - 1](pooled, asked)  # (20)
        every = pooled.new_ones(len(pooled), len(self.config.pruner_names), dtype=torch.float64)
        return Choice(every.bool(), every / every.shape[1], every)

    @torch.no_grad()
    def prune(
        self,
        new: Nodes,
        crowded: Tensor,
        budget: int,
        advance: Callable[[Nodes, Tensor], tuple[Tensor, Tensor]],
        read: Callable[[Nodes, Tensor], Summary],
        described: Described | None,
    ) -> Tensor:
        """[experts, M]: the new nodes that each expert would keep. Within budget, that is all."""
        rows = new.rows_of(crowded)
        candidates = new.take(rows)
        states, attention = advance(candidates, torch.full_like(rows, 2**62))
        summary = read(candidates, states)
        score = summary.score
        if described:
            score = score + described.prior_BN[candidates.query, candidates.entity]
        merit = {"score": score, "attention": attention, "semantic": summary.cosine}
        values = torch.stack([merit[name] for name in self.config.pruner_names])
        kept_by = crowded.new_ones(len(values), len(new))
        return kept_by.index_copy_(1, rows, self.kernels.top(candidates, values, budget))


def _union(new: Nodes, kept_by: Tensor, choice: Choice) -> tuple[Nodes, Tensor]:
    """(6), (21): the nodes that a chosen expert kept, and the summed weights of their keepers."""
    kept = (kept_by & choice.chosen.T.index_select(1, new.query)).any(0)
    (rows,) = kept.nonzero(as_tuple=True)
    new = new.take(rows)
    weights = choice.weights.index_select(0, new.query)
    return new, (weights * kept_by.index_select(1, rows).T).sum(1).float()


def _mix(scores_BN: Tensor, scored: list[tuple[Nodes, Tensor, Tensor]]) -> Tensor:
    """(5): add each layer's weighted scores. Weights are renormalised over the layers that ran."""
    total = torch.stack([weight for _, _, weight in scored]).sum(0)
    flat = scores_BN.flatten().clone()
    for nodes, score, weight in scored:
        share = (weight / total).float().index_select(0, nodes.query)
        flat.index_add_(0, nodes.query * scores_BN.shape[1] + nodes.entity, score * share)
    return flat.view_as(scores_BN)
