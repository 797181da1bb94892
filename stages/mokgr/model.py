"""MoKGR (Du et al., 2025), Algorithm 1. Numbers in brackets are the paper's equations.

A query starts from its subject. Each layer reaches the kept nodes' neighbours, lets the pruning
experts choose which of them to keep, and passes messages to all that are kept. The length experts
decide which layers' scores count. No parameter belongs to an entity.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.errors import TooLarge
from kgrctl.graph.padding import maybe
from kgrctl.graph.pagerank import Subgraphs
from kgrctl.kernels import SPARE, Kernels, Nodes, Summary, View
from kgrctl.stage import plugin

from .config import MokgrConfig
from .gates import BinaryGate, Choice, NoisyTopK
from .layer import GruCell, Layer, Step
from .profiles import EntityFeatures, ProfileIndex, Profiles
from .pruners import Candidates

NEW = 2**62  # the origin of a node that has no previous state


@dataclass(frozen=True)
class GraphContext:
    """What does not depend on the query. Ranking surveys it once; training, at every step."""

    census: ProfileIndex | None = None
    subgraphs: Subgraphs | None = None
    memory: float = math.inf  # bytes for one batch
    features: Tensor | None = None  # [U, 2D]
    tables: list[Tensor] = field(default_factory=list)  # the features, projected for each layer


@dataclass
class Outcome:
    scores: Tensor  # [B, N]; without profiles, an unreached entity scores 0
    lengths: Choice
    pruning: dict[int, Tensor]  # by layer: expert weights [B, experts], 0 where none was needed
    variation: dict[int, Tensor]  # by layer: what (18) tested, NaN where it did not apply
    steps: list[tuple[Step, Nodes]]  # if traced: each layer's messages, and the nodes it kept
    described: EntityFeatures | None


class MoKGR(nn.Module):
    def __init__(self, config: MokgrConfig, relations: int, kernels: Kernels) -> None:
        super().__init__()
        self.config, self.kernels = config, kernels
        kinds, width, depth = 2 * relations + 1, config.width, config.max_length
        gate = partial(NoisyTopK, width, noise=config.noise)
        self.layers = nn.ModuleList(Layer(config, kinds) for _ in range(depth))
        self.cell = GruCell(width) if config.update == "gru" else None
        self.start = nn.Embedding(kinds, width) if config.message == "affine" else None
        self.profiles = Profiles(kinds, width, config.deep_profiles) if config.profiles else None
        self.length_gate = gate(len(config.lengths), config.top_lengths, config.length_temperature)
        pruners = len(config.pruner_names), config.top_pruners, config.pruning_temperature
        self.pruning_gates = nn.ModuleList(gate(*pruners) for _ in range(depth))
        self.pruners = [plugin("kgrctl.pruners", name) for name in config.pruner_names]
        self.binary_gate = BinaryGate(width, config.stop_threshold) if config.binary_gate else None

    def forward(
        self,
        world: GraphContext,
        view: View,
        subject: Tensor,
        relation: Tensor,
        trace: bool = False,
    ) -> Outcome:
        config, kernels, layers = self.config, self.kernels, list[Layer](self.layers)  # type: ignore[arg-type]
        dense = len(subject), view.graph.entities
        # Each query has scores, and tables with a row for each relation at each layer.
        row = 8 * config.attention_width + 16 * config.width * bool(layers[0].rank)
        own = 24 * dense[1] + row * len(layers[0].relation) * (len(layers) if self.training else 2)
        budget = _Memory(world.memory - dense[0] * own, config.width, subject.is_cuda)
        described = None
        if self.profiles:
            described = self.profiles(world.census, world.features, view, subject, relation)
        allowed_BN = world.subgraphs(subject) if world.subgraphs else None  # (25)-(27)
        nodes, active = Nodes.one_each(subject), torch.ones_like(subject, dtype=torch.bool)
        states = (
            self.start(relation) if self.start else layers[0].key.new_zeros(dense[0], config.width)
        )
        summary = kernels.summarise(nodes, states, layers[0].key, layers[0].score, states)
        scored, pruning, variation, steps = [], {}, {}, []

        for length, layer in enumerate(layers, 1):
            sent = layer.messages(states, summary.keys, relation)  # (12), (13)
            table = world.tables[length - 1] if world.tables else None
            if table is not None and described and not view.is_whole:
                table = torch.cat([table, layer.describe(described.features[len(table) :].float())])
            following = layers[length % len(layers)]
            parts = kernels, layer, following, self.cell
            step = Step(*parts, view, nodes, sent, relation, described, table)

            new, keepers = kernels.expand(view, nodes, active), None
            if allowed_BN is not None:
                new, _ = new.where(allowed_BN[new.query, new.entity])
            budget.need(len(nodes) + len(new))
            if maybe(crowded := new.counts > config.budget(length)):  # (24)
                choice = self.choose_pruners(length, step, summary)
                kept_by = self.prune(step, new, crowded, config.budget(length))
                new, keepers = _union(new, kept_by, choice)
                pruning[length] = choice.weights * crowded[:, None]
            nodes, origin = nodes.extend(new, active)  # (23)
            states, _ = step.advance(nodes, origin)  # (14)
            summary = step.read(nodes, states)
            budget.keep(len(nodes) * self.training)
            steps += [(step, nodes)] * trace

            if self.binary_gate and self.training:  # (17)
                factor = self.binary_gate(summary, nodes.counts)
                states = states * nodes.each(factor[None]).T
                summary = step.read(nodes, states)
                budget.keep(len(nodes))
            if length < config.lengths[0]:
                continue
            if length == config.lengths[0]:  # (3), (4), (16); a query's first row is its subject
                first = states.index_select(0, nodes.ptr[:-1].clamp(max=len(nodes) - 1))
                lengths = self.length_gate(first, step.asked, with_load=True)
            expert, score = length - config.lengths[0], summary.score  # (2)
            if keepers is not None:  # (21); nodes kept earlier have weight 1
                keepers = F.pad(keepers, (len(step.sources), 0))
                keepers = keepers.gather(1, origin.expand(len(keepers), -1))
                shares = (nodes.each(choice.weights.T.float()) * keepers).sum(0)
                score = score * (shares + (origin < len(step.sources)))
            scored.append((nodes, score, lengths.weights[:, expert] * active))
            if self.binary_gate and not self.training and 2 * length >= len(layers):  # (18)
                found = self.binary_gate.variation(summary, nodes.counts)
                variation[length] = found.where(active & lengths.chosen[:, expert], torch.nan)
                active = active & ~(variation[length] > self.binary_gate.threshold)
            active = active & lengths.chosen[:, expert + 1 :].any(1)
            if not maybe(active):
                break

        prior_BN = described.prior_BN if described else states.new_zeros(dense)
        return Outcome(_mix(prior_BN, scored), lengths, pruning, variation, steps, described)

    def choose_pruners(self, length: int, step: Step, summary: Summary) -> Choice:
        """(20). The context pools the nodes that the query has kept so far."""
        pooled = summary.total / step.sources.counts.clamp(min=1)[:, None]
        if self.config.pruner_weights == "gated":
            return self.pruning_gates[length - 1](pooled, step.asked)
        every = pooled.new_ones(len(pooled), len(self.config.pruner_names), dtype=torch.float64)
        return Choice(every.bool(), every / every.shape[1], every)

    @torch.no_grad()
    def prune(self, step: Step, new: Nodes, crowded: Tensor, budget: int) -> Tensor:
        """[experts, M]: the new nodes that each expert would keep. Within budget, that is all."""
        nodes, rows = new.where(crowded.index_select(0, new.query))
        states, attention = step.advance(nodes, torch.full_like(rows, NEW))
        summary = step.read(nodes, states)
        score = summary.score
        if step.described:
            score = score + step.described.prior_BN[nodes.query, nodes.entity]
        candidates = Candidates(step.view.graph, nodes, states, score, attention, summary.cosine)
        merit = torch.stack([pruner(candidates).float() for pruner in self.pruners])
        kept_by = crowded.new_ones(len(merit), len(new) + 1)  # the last column is for padding
        return kept_by.scatter_(1, rows.expand_as(merit), self.kernels.top(nodes, merit, budget))

    def survey(self, world: GraphContext) -> GraphContext:
        """Add what the current weights make of the entities' profiles."""
        if self.profiles is None or world.census is None:
            return world
        features, tables = self.profiles.encode(world.census.bags), []
        if not self.training:
            tables = [layer.describe(features) for layer in self.layers]  # type: ignore[operator]
            features = features.double()
        return GraphContext(world.census, world.subgraphs, world.memory, features, tables)


def _union(new: Nodes, kept_by: Tensor, choice: Choice) -> tuple[Nodes, Tensor]:
    """(6): the nodes that a chosen expert kept, and which experts kept each."""
    chosen = choice.chosen.T.gather(1, new.query.expand(len(kept_by), -1))
    new, rows = new.where((kept_by[:, :-1] & chosen).any(0))
    return new, kept_by.gather(1, rows.expand(len(kept_by), -1))


def _mix(prior_BN: Tensor, scored: list[tuple[Nodes, Tensor, Tensor]]) -> Tensor:
    """(5): add each layer's weighted scores. Weights are renormalised over the layers that ran."""
    weights = torch.stack([weight for _, _, weight in scored])
    flat = F.pad(prior_BN.flatten(), (0, SPARE))
    for (nodes, score, _), share in zip(scored, (weights / weights.sum(0)).float(), strict=True):
        flat.index_add_(0, nodes.cells(prior_BN.shape[1]), score * nodes.each(share[None])[0])
    return flat[:-SPARE].view_as(prior_BN)


class _Memory:
    """Estimates a batch's bytes before they are allocated: a CPU gives no warning."""

    def __init__(self, limit: float, width: int, on_gpu: bool) -> None:
        self.backward = 3 if on_gpu else 1  # the GPU's backward pass writes out its factors
        self.left, self.row = limit, 8 * width + 80  # a row: two states, and indices
        self.need(0)

    def need(self, rows: int) -> None:
        if 1.5 * rows * self.row > self.left:
            raise TooLarge

    def keep(self, rows: int) -> None:
        """Rows that stay until the backward pass."""
        self.left -= rows * self.row
        self.need(self.backward * rows)
