"""The relation encoder and the entity encoder of a model that knows relations by statistics.

Both depend on the relation that is asked, and on nothing else of a query.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.graph.adjacency import invert
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.kernels import Kernels

from ..config import MokgrConfig
from ..gates import mlp
from ..kernels import beside
from ..kernels.spec import log_counts
from .knowledge import Knowledge
from .learnt import LearntVectors
from .statistics import ASKED, PAIR, SINGLE

NEAREST = 12  # companions whose vectors are mixed into a relation's
SCALARS = 6  # of a profile, beside its sums
CHUNK = 2**14  # profiles encoded at once


class Questions(NamedTuple):
    """What the network makes of a graph, for each of Q relations. R includes the self-loop."""

    relation: Tensor  # [Q]
    asked: Tensor  # [Q, D]
    by_relation: Tensor  # [Q, R, D]: what an edge adds to an entity's sums
    tables: Sequence[Tensor]  # for each layer, the context [Q, R, A], the scale and the shift
    # Of each profile, unless they are encoded only as a batch reaches them: its features
    # [Q, U, D], and the log of one more than its count as an answer [Q, U].
    profiles: Sequence[Tensor] = ()

    @staticmethod
    def join(parts: Sequence[Questions]) -> Questions:
        if len(parts) == 1:
            return parts[0]
        fields = list(zip(*parts, strict=True))
        lists = ([torch.cat(each) for each in zip(*field, strict=True)] for field in fields[3:])
        return Questions._make([*map(torch.cat, fields[:3]), *lists])

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.by_relation, *self.tables, *self.profiles))


class StatisticsEncoder(nn.Module):
    """With `kinds`, it also has learnt vectors for so many directed relations, and a self-loop."""

    def __init__(
        self, config: MokgrConfig, kernels: Kernels, kinds: int = 0, numbers: int = 0
    ) -> None:
        super().__init__()
        self.kernels, self.node_kernels = kernels, beside(kernels)
        width, wide = config.width, 2 * config.width
        self.pair = nn.Linear(PAIR, wide)
        self.of_asked = mlp(SINGLE + ASKED, wide, wide)
        self.of_edge = nn.Linear(SINGLE, wide, bias=False)
        self.narrow = nn.Linear(wide, width)
        self.mix = mlp(3 * width, wide, width)
        self.loop = nn.Linear(width, width)
        self.sizes = [width, *[config.attention_width, width, width] * config.max_length]
        self.tables = nn.Linear(width, sum(self.sizes))
        for scale in self.tables.bias.data.split(self.sizes)[2::3]:
            scale += 0.5
        self.profile_in = nn.Linear(width + SCALARS, width)
        self.profile_bias = nn.Linear(width, width, bias=False)
        self.profile_out = nn.Linear(width, width)
        self.learnt = LearntVectors(kinds, width, sum(self.sizes), numbers) if kinds else None

    def forward(self, known: Knowledge, asked: Tensor) -> Questions:
        """For distinct relations."""
        z = self._relations(known, asked)
        z = z + self.learnt.of_relations(asked) if self.learnt else z
        itself = z[torch.arange(len(asked), device=asked.device), asked]
        tables = self.tables(torch.cat([z, self.loop(itself)[:, None]], 1))
        tables = tables + self.learnt.of_tables() if self.learnt else tables
        by_relation, *tables = tables.split(self.sizes, 2)
        return Questions(asked, itself, by_relation, tables)

    def _relations(self, known: Knowledge, asked: Tensor) -> Tensor:
        """[Q, R, D]. Each is mixed with its inverse, and with what its holders also hold."""
        statistics, device = known.statistics, asked.device
        pairs, own = (2 * t.to(device) for t in statistics.pairs(known.rules, asked.cpu()))
        single, kinds = 2 * statistics.single.to(device), len(statistics.single)
        about = self.of_asked(torch.cat([single[asked], own], 1))
        z = _normal(self.narrow(F.relu(self.pair(pairs) + about[:, None] + self.of_edge(single))))
        share = statistics.share[:, :NEAREST].to(device)
        nearest = statistics.companion[:, :NEAREST].to(device).clamp(max=kinds - 1)
        near = _sums(z, nearest, share / (share.sum(1, keepdim=True) + 0.1))
        return _normal(z + self.mix(torch.cat([z, z.roll(kinds // 2, 1), near], 2)))

    def with_profiles(self, questions: Questions, index: ProfileIndex) -> Questions:
        every = torch.arange(len(index), device=questions.asked.device)
        parts = [self.profiles(questions, index, some) for some in every.split(CHUNK)]
        joined = (torch.cat(each, 1) for each in zip(*parts, strict=True))
        return questions._replace(profiles=list(joined) if parts[1:] else parts[0])

    def profiles(self, questions: Questions, index: ProfileIndex, profile: Tensor) -> list[Tensor]:
        """`describe` each of these profiles for every question."""
        count = len(questions.asked)
        question = torch.arange(count, device=profile.device).repeat_interleave(len(profile))
        found = self.describe(questions, index, question, profile.repeat(count))
        return [each.unflatten(0, (count, -1)) for each in found]

    def describe(
        self, questions: Questions, index: ProfileIndex, question: Tensor, profile: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each profile's features for the question beside it, and its log count as an answer."""
        first, last = index.row_ptr.take(profile), index.row_ptr.take(profile + 1) - 1
        halves = questions.by_relation.flatten(0, 1).chunk(2, 1)
        counted, held = (
            self.node_kernels.profile_sums(index, profile, half.contiguous(), question, by_count)
            for half, by_count in zip(halves, (True, False), strict=True)
        )
        relations = invert(questions.relation, index.kinds // 2), questions.relation
        counts = [index.count(profile, each.take(question), self.kernels) for each in relations]
        logs = log_counts(torch.stack([*counts, index.counts.take(last)], 1))
        bias = self.profile_bias(questions.asked).index_select(0, question)
        return self.finish(bias, counted, held, last + 1 - first, logs), logs[:, 0]

    def finish(
        self, bias: Tensor, counted: Tensor, held: Tensor, entries: Tensor, logs: Tensor
    ) -> Tensor:
        """Features from a profile's two sums, over so many entries. One grows with their counts,
        and the other becomes their mean. `logs` are of its counts as answer, subject and either."""
        (answering, asking, degree), entries = logs.unbind(-1), entries[..., None].float()
        scalars = answering / 2, answering.sign(), asking / 2, asking.sign(), degree / 3
        own = torch.stack([*scalars, 2 / (1 + degree * degree)], -1)
        given = torch.cat([counted / entries.sqrt(), held / entries, own], -1)
        return self.profile_out(self.profile_in(given).add_(bias).relu_())


def _normal(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors, vectors.shape[-1:])


def _sums(table_QRD: Tensor, relation_RK: Tensor, weights_RK: Tensor) -> Tensor:
    """[Q, R, D]: weighted sums over rows of relations, for all questions at once."""
    rows = table_QRD.transpose(0, 1).flatten(1)
    sums = F.embedding_bag(relation_RK, rows, mode="sum", per_sample_weights=weights_RK)
    return sums.view(len(sums), len(table_QRD), -1).transpose(0, 1)
