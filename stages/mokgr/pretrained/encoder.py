"""The relation encoder and the entity encoder of a model that knows only statistics.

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

from ..config import MokgrConfig
from ..gates import mlp
from ..kernels.spec import log_counts
from .knowledge import Knowledge
from .statistics import ASKED, PAIR, SINGLE

NEAREST = 12  # companions whose vectors are mixed into a relation's
SCALARS = 6  # of a profile, beside its sums
CHUNK = 2**14  # profiles encoded at once


class Questions(NamedTuple):
    """What the network makes of a graph, for each of Q relations. R includes the self-loop."""

    asked: Tensor  # [Q, D]
    by_relation: Tensor  # [Q, R, D]: what an edge adds to an entity's sums
    features: Tensor  # [Q, U, D]: of each profile
    counts: Tensor  # [Q, U]: the log of one more than its count as an answer
    tables: Sequence[Tensor]  # for each layer, the context [Q, R, A], the scale and the shift

    @staticmethod
    def join(parts: Sequence[Questions]) -> Questions:
        if len(parts) == 1:
            return parts[0]
        *fields, tables = zip(*parts, strict=True)
        joined = [torch.cat(each) for each in zip(*tables, strict=True)]
        return Questions._make([*map(torch.cat, fields), joined])

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self[:-1], *self.tables))


class StatisticsEncoder(nn.Module):
    def __init__(self, config: MokgrConfig) -> None:
        super().__init__()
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

    def forward(self, known: Knowledge, asked: Tensor) -> Questions:
        """For distinct relations."""
        z = self._relations(known, asked)
        itself = z[torch.arange(len(asked), device=asked.device), asked]
        z = torch.cat([z, self.loop(itself)[:, None]], 1)
        by_relation, *tables = self.tables(z).split(self.sizes, 2)
        profiles = self._profiles(known.profiles, asked, itself, by_relation)
        return Questions(itself, by_relation, *profiles, tables)

    def _relations(self, known: Knowledge, asked: Tensor) -> Tensor:
        """[Q, R, D]. Each is mixed with its inverse, and with what its holders also hold."""
        statistics, device = known.statistics, asked.device
        pairs, own = (2 * t.to(device) for t in statistics.pairs(known.rules, asked.cpu()))
        single, kinds = 2 * statistics.single.to(device), len(statistics.single)
        about = self.of_asked(torch.cat([single[asked], own], 1))
        z = _normal(self.narrow(F.relu(self.pair(pairs) + about[:, None] + self.of_edge(single))))
        share = statistics.share[:, :NEAREST].to(device)
        nearest = statistics.companion[:, :NEAREST].to(device).clamp(max=kinds - 1)
        near = _sums(z, nearest, None, share / (share.sum(1, keepdim=True) + 0.1))
        return _normal(z + self.mix(torch.cat([z, z.roll(kinds // 2, 1), near], 2)))

    def _profiles(
        self, index: ProfileIndex, asked: Tensor, itself: Tensor, by_relation: Tensor
    ) -> tuple[Tensor, Tensor]:
        ends = torch.cat([invert(asked, index.kinds // 2), asked])
        counts = itself.new_zeros(len(ends), len(index))
        counts = index.add_by_count(counts, ends, lambda _, count: log_counts(count))
        counts, parts = counts.view(2, len(asked), -1), []
        for start in range(0, len(index), CHUNK):
            ptr = index.row_ptr[start : start + CHUNK + 1]
            entries, sizes = slice(int(ptr[0]), int(ptr[-1])), ptr.diff()
            logs, ptr = log_counts(index.counts[entries]), ptr - ptr[0]
            weights = entry_weights(logs, sizes.float().repeat_interleave(sizes))
            relation = index.cells[entries] % index.kinds
            halves = zip(by_relation.chunk(2, 2), weights, strict=True)
            sums = [_sums(half, relation, ptr[:-1], each) for half, each in halves]
            answering, asking = counts[:, :, start : start + CHUNK]
            degree = logs[ptr[1:] - 1].expand_as(asking)
            parts.append(self.finish(itself, sums, answering, asking, degree))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1), counts[0]

    def finish(
        self, itself: Tensor, sums: list[Tensor], answering: Tensor, asking: Tensor, degree: Tensor
    ) -> Tensor:
        """Features [Q, U, D] from profiles' sums, and from three of their log counts [Q, U]."""
        scalars = answering / 2, answering.sign(), asking / 2, asking.sign(), degree / 3
        given = torch.cat([*sums, torch.stack([*scalars, 2 / (1 + degree * degree)], 2)], 2)
        return self.profile_out(F.relu(self.profile_in(given) + self.profile_bias(itself)[:, None]))


def entry_weights(logs: Tensor, entries: Tensor) -> tuple[Tensor, Tensor]:
    """One sum over a profile's entries grows with their counts. The other is their mean."""
    return logs / entries.sqrt(), logs.sign() / entries


def _normal(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors, vectors.shape[-1:])


def _sums(table_QRD: Tensor, relation: Tensor, starts: Tensor | None, weights: Tensor) -> Tensor:
    """[Q, bags, D]: weighted sums over bags of relations, for all questions at once."""
    rows = table_QRD.transpose(0, 1).flatten(1)
    sums = F.embedding_bag(relation, rows, starts, mode="sum", per_sample_weights=weights)
    return sums.view(len(sums), len(table_QRD), -1).transpose(0, 1)
