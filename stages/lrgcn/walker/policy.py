"""The multi-hop policy of Lin et al. (2018): an LSTM over the walk scores the next edges."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.inference.batches import in_tiles
from kgrctl.kernels import Kernels, View
from kgrctl.runtime import autocast

from ..config import WalkerConfig
from ..layers import dropout, in_rounded_sizes, tanh, xavier
from ..ragged import segment_max
from .actions import Actions

ILLEGAL = -1e9  # the logit of a masked action


class Walks(NamedTuple):
    """M partial walks."""

    query: Tensor
    relation: Tensor  # of the last step
    entity: Tensor
    memory: list[Tensor]  # each layer's output and cell before the last step; none at the start

    def take(self, rows: Tensor) -> Walks:
        query, relation, entity, *memory = (
            t.index_select(0, rows) for t in (*self[:3], *self.memory)
        )
        return Walks(query, relation, entity, memory)


class Options(NamedTuple):
    """The actions open to some walks, each walk's together."""

    walk: Tensor
    relation: Tensor
    target: Tensor
    legal: Tensor
    log_p: Tensor


class Queries(NamedTuple):
    subject: Tensor
    relation: Tensor
    # For training triples: their edge is hidden, and their other answers are closed at the end.
    answer: Tensor | None = None


class Policy(nn.Module):
    def __init__(self, config: WalkerConfig, dataset: Dataset, kernels: Kernels) -> None:
        super().__init__()
        self.config, self.dataset, self.kernels = config, dataset, kernels
        self.actions, width = Actions(dataset.graph, config.bandwidth), config.width
        self.entities = xavier(dataset.entities, width)
        self.relations = xavier(2 * dataset.relations + 2, width)  # then STAY and START
        inputs = [2 * width] + [width] * (config.lstm_layers - 1)
        self.read = nn.ModuleList(nn.Linear(size, 4 * width) for size in inputs)
        self.recall = nn.ModuleList(nn.Linear(width, 4 * width, bias=False) for _ in inputs)
        self.first, self.second = (
            nn.Linear(3 * width, 2 * width),
            nn.Linear(2 * width, 2 * width),
        )

    def tables(self) -> tuple[Tensor, Tensor]:
        """The relation and entity embeddings for one batch."""
        rate = self.config.embedding_dropout
        return dropout(self.relations, rate, self.training), dropout(
            self.entities, rate, self.training
        )

    def start(self, queries: Queries) -> Walks:
        subject = queries.subject
        every = torch.arange(len(subject), device=subject.device)
        return Walks(every, torch.full_like(subject, len(self.relations) - 1), subject, [])

    def think(
        self, last: Tensor, here: Tensor, asked: Tensor, *memory: Tensor, remember: bool
    ) -> tuple[Tensor, ...]:
        """Read the last step; return the wish for a relation and an entity, and the new memory."""
        x, states = torch.cat([last, here], 1), []
        for i, (read, recall) in enumerate(zip(self.read, self.recall, strict=True)):
            gates = read(x).add_(recall(memory[2 * i])) if memory else read(x)
            enter, keep, show, fresh = gates.chunk(4, 1)
            cell = enter.sigmoid() * tanh(fresh)
            cell = cell.addcmul(keep.sigmoid(), memory[2 * i + 1]) if memory else cell
            x = show.sigmoid() * tanh(cell)
            states += [x, cell]
        rate = self.config.dropout
        given = torch.cat([here.to(x.dtype), x, asked.to(x.dtype)], 1)
        wish = dropout(F.relu(self.first(given)), rate, self.training)
        return dropout(self.second(wish), rate, self.training), *states * remember

    def options(
        self, tables: tuple[Tensor, Tensor], queries: Queries, walks: Walks, last_step: bool
    ) -> tuple[Options, list[Tensor]]:
        """Every action's log-probability, and each walk's new memory."""
        relations, entities = tables
        last, asked = (
            relations.index_select(0, r) for r in (walks.relation, queries.relation[walks.query])
        )
        inputs = last, entities.index_select(0, walks.entity), asked, *walks.memory
        with autocast(self.config.precision, last.device):
            think = partial(self.think, remember=not last_step)
            wish, *memory = (in_rounded_sizes if self.training else in_tiles)(think, *inputs)
        wishes = wish.float().chunk(2, 1)
        walk, place, legal = self.actions.lists.read(walks.entity)
        relation, target = (
            t.index_select(0, place) for t in (self.actions.relation, self.actions.target)
        )
        if queries.answer is not None:
            legal = legal & ~self.closed(queries, walks, walk, relation, target, last_step)
        logits = sum(
            self.kernels.pair_dots(wish, table, walk, index.where(legal, -1))
            for wish, table, index in zip(wishes, tables, (relation, target), strict=True)
        )
        logits = torch.where(legal, logits, ILLEGAL)
        logits = logits - segment_max(logits.detach(), walk, len(last), ILLEGAL).index_select(
            0, walk
        )
        sums = logits.new_zeros(len(last)).index_add(0, walk, logits.clamp(min=-80).exp())
        return Options(
            walk, relation, target, legal, logits - sums.log().index_select(0, walk)
        ), memory

    def closed(
        self,
        queries: Queries,
        walks: Walks,
        walk: Tensor,
        relation: Tensor,
        target: Tensor,
        last_step: bool,
    ) -> Tensor:
        """The actions that a training query may not take. Edges are matched by value."""
        triples = torch.stack([field for field in queries if field is not None], 1)
        view = View.without(self.dataset.graph, triples)
        closed = view.hides(walks.query, walks.entity, relation, target, walk)
        if last_step:
            subject, asked, answer = (t.index_select(0, walk) for t in triples[walks.query].T)
            closed |= (target != answer) & self.dataset.train_answers.contains(
                subject, asked, target
            )
        return closed
