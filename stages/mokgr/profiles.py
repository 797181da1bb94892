"""Relation profiles: what the counts of an entity's edges say about it.

Entities with equal counts share one profile, so the network runs on the U distinct ones. A
query that hides edges, as in training, adds two more: its subject's and its answer's, less
the hidden edges.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.graph.adjacency import Graph, offsets
from kgrctl.graph.padding import ranges, spread
from kgrctl.kernels import Nodes, View

from .gates import mlp


@dataclass(frozen=True)
class Bags:
    """Sparse rows of log(1 + count) by directed relation; the self-loop's holds the degree."""

    ptr: Tensor
    row: Tensor
    relation: Tensor
    value: Tensor

    @classmethod
    def count(cls, row: Tensor, relation: Tensor, rows: int, loop: int) -> Bags:
        """From each row's edges, sorted by relation and ending with its self-loop."""
        keys, count = torch.unique_consecutive(row * (loop + 1) + relation, return_counts=True)
        degree = torch.bincount(row, minlength=rows) - 1
        row, relation = keys // (loop + 1), keys % (loop + 1)
        count = torch.where(relation == loop, degree[row], count)
        ptr = offsets(torch.bincount(row, minlength=rows))
        return cls(ptr, row, relation, count.double().log1p().float())

    def take(self, rows: Tensor) -> Bags:
        sizes = self.ptr.diff()[rows]
        row, entry = ranges(self.ptr[rows], sizes)
        return Bags(offsets(sizes), row, self.relation[entry], self.value[entry])


class ProfileIndex:
    """A graph's distinct profiles, and which one each entity has."""

    def __init__(self, graph: Graph) -> None:
        everyone = torch.arange(graph.entities, device=graph.device)
        bags = Bags.count(*graph.edges(everyone)[:2], graph.entities, graph.loop)
        # Equal bags have equal sums of random 64-bit tags, one tag per (relation, count).
        pairs, pair = torch.unique(
            bags.relation << 32 | bags.value.view(torch.int32), return_inverse=True
        )
        generator = torch.Generator().manual_seed(0)
        tags = torch.randint(-(2**63), 2**63 - 1, pairs.shape, generator=generator)
        sums = torch.zeros_like(everyone).index_add_(0, bags.row, tags.to(graph.device)[pair])
        distinct, self.profile_N = torch.unique(sums, return_inverse=True)
        self.size = len(distinct)
        example = torch.zeros_like(distinct).scatter_reduce_(0, self.profile_N, everyone, "amax")
        self.bags = bags.take(example)
        self._by_relation = self.bags.relation.argsort(stable=True)
        self._relation_ptr = offsets(torch.bincount(self.bags.relation, minlength=graph.loop + 1))

    def own_counts(self, relation: Tensor) -> Tensor:
        """[B, U]: each profile's log(1 + count) of each query's relation."""
        starts = self._relation_ptr[relation]
        query, place, valid = spread(starts, self._relation_ptr[relation + 1] - starts)
        entry = self._by_relation.index_select(0, place)
        cells = query * self.size + self.bags.row.index_select(0, entry)
        counts = self.bags.value.new_zeros(len(relation), self.size)
        counts.view(-1).index_add_(0, cells, self.bags.value.index_select(0, entry) * valid)
        return counts


def _visible_counts(view: View) -> Tensor:
    """[B, 2, R]: the profiles of each query's subject and answer, less the hidden edges."""
    graph, ends = view.graph, view.hidden[:, :2].flatten()
    row, edge, valid = spread(graph.ptr[ends], graph.ptr[ends + 1] - graph.ptr[ends])
    relation = graph.relation[edge]
    visible = valid & ~view.hides(row // 2, ends[row], relation, graph.target[edge])
    counts = torch.zeros(len(ends), graph.loop + 1, device=ends.device)
    counts.view(-1).index_add_(0, row * (graph.loop + 1) + relation, visible.float())
    counts[:, -1] = counts[:, :-1].sum(1)
    return counts.log1p().unflatten(0, (-1, 2))


@dataclass(frozen=True)
class EntityFeatures:
    """The entities as one batch sees them."""

    features: Tensor  # [U, 2D], then two rows for each query that hides edges
    prior_BN: Tensor
    profile_N: Tensor
    ends_B2: Tensor | None  # the subjects and answers that have rows of their own
    asking: Tensor  # [B, 2D]: what each query's prior looks for

    def rows(self, nodes: Nodes) -> Tensor:
        """Each node's row of `features`."""
        rows = self.profile_N.index_select(0, nodes.entity)
        if self.ends_B2 is not None:
            own = 2 * nodes.query + (len(self.features) - self.ends_B2.numel())
            for side in (1, 0):
                found = nodes.entity == self.ends_B2[:, side].index_select(0, nodes.query)
                rows = torch.where(found, own + side, rows)
        return rows


class Profiles(nn.Module):
    def __init__(self, kinds: int, width: int, deep: bool) -> None:
        super().__init__()
        hidden, features = 4 * width, 2 * width
        self.first = nn.Parameter(torch.randn(kinds, hidden) * 0.2)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.second = nn.Linear(hidden, features)
        self.deeper = mlp(features, hidden, features) if deep else None
        self.relation = nn.Parameter(torch.randn(kinds, features) * 0.5)
        self.asking = mlp(2 * features, hidden, features).double()
        self.own = nn.Parameter(torch.zeros(kinds, 2))

    def encode(self, bags: Bags) -> Tensor:
        sums = F.embedding_bag(
            bags.relation, self.first, bags.ptr[:-1], mode="sum", per_sample_weights=bags.value
        )
        return self._finish(sums)

    def _finish(self, sums: Tensor) -> Tensor:
        hidden = sums + self.first_bias
        if self.deeper is None:
            return self.second(F.relu(hidden))
        features = self.second(F.relu(F.layer_norm(hidden, hidden.shape[-1:])))
        return features + self.deeper(F.layer_norm(features, features.shape[-1:]))

    def forward(
        self, census: ProfileIndex, features: Tensor, view: View, subject: Tensor, relation: Tensor
    ) -> EntityFeatures:
        """`features` encodes the census. The prior scores every entity, reached or not."""
        ends, of_subject = None, features.index_select(0, census.profile_N[subject])
        if not view.is_whole:
            ends, visible = view.hidden[:, :2], _visible_counts(view)
            edited = self._finish(visible @ self.first).to(features.dtype)
            of_subject = edited[:, 0]
        # Ranking multiplies in float64, for the reason given in `gates`.
        asking = self.asking(
            torch.cat([of_subject, self.relation.index_select(0, relation)], 1).double()
        )
        asking = asking.to(features.dtype) / features.shape[1] ** 0.5
        prior_BU = (asking @ features.T).float() + self._own(relation, census.own_counts(relation))
        prior_BN = prior_BU.gather(1, census.profile_N.expand(len(subject), -1))
        if ends is None:
            return EntityFeatures(features, prior_BN, census.profile_N, None, asking)
        prior_B2 = self._prior(visible, edited, asking, relation).float()
        # If both ends are one entity, its two rows are equal and may be written only once.
        loops = ends[:, :1] == ends[:, 1:]
        prior_B2 = torch.cat(
            [prior_B2[:, :1], prior_B2[:, 1:].where(~loops, prior_B2[:, 1:].detach())], 1
        )
        prior_BN.scatter_(1, ends, prior_B2)
        return EntityFeatures(
            torch.cat([features, edited.flatten(0, 1)]), prior_BN, census.profile_N, ends, asking
        )

    def decoys(self, others: View, asking: Tensor, relation: Tensor) -> Tensor:
        """[B, K]: each query's prior for the ends of some other queries, as those see them.

        Hiding an edge can make a profile that no real entity has. If such profiles were only ever
        answers, the model would put them first on any graph that does have them.
        """
        visible = _visible_counts(others).view(len(relation), -1, len(self.first))
        return self._prior(visible, self._finish(visible @ self.first), asking, relation)

    def _prior(self, visible: Tensor, edited: Tensor, asking: Tensor, relation: Tensor) -> Tensor:
        counts = visible.gather(2, relation[:, None, None].expand(-1, visible.shape[1], 1))
        return (edited * asking[:, None]).sum(2) + self._own(relation, counts[:, :, 0])

    def _own(self, relation: Tensor, counts: Tensor) -> Tensor:
        weights = self.own.index_select(0, relation)
        return weights[:, :1] * counts + weights[:, 1:] * counts.sign()
