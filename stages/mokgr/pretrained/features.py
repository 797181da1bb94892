"""The entities as one batch of a pretrained model sees them."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph, invert
from kgrctl.graph.hiding import View
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.inference.batches import in_tiles
from kgrctl.kernels import Nodes

from ..features import Encoded, Features
from ..kernels.spec import log_counts
from .encoder import Questions, StatisticsEncoder, entry_weights


class CountedFeatures(Features):
    """`question` is each query's row of `questions`."""

    background: Tensor

    def __init__(
        self,
        encoder: StatisticsEncoder,
        index: ProfileIndex,
        questions: Questions,
        question: Tensor,
        view: View[Graph],
        subject: Tensor,
        relation: Tensor,
    ) -> None:
        self.encoder, self.index, self.view = encoder, index, view
        self.questions, self.question = questions, question
        self.asked = questions.asked.index_select(0, question)
        self.features = questions.features.flatten(0, 1)
        self.first_row = question * len(index)
        if view.is_whole:
            self.known_answers = index.count(index.of_entity.take(subject), relation)
            return
        counts = view.counts_at_ends()
        self.known_answers = counts[:, 0].gather(1, relation[:, None])[:, 0]
        self.ends, self.answering = self._encode_ends(counts, relation)
        self.features = torch.cat([self.ends.flatten(0, 1), self.features])
        self.first_row += 2 * len(question)

    def _encode_ends(self, counts: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        logs, entries = log_counts(counts), (counts > 0).sum(2, keepdim=True).clamp(min=1).float()
        halves = self.questions.by_relation.index_select(0, self.question).double().chunk(2, 2)
        weighted = zip(entry_weights(logs, entries), halves, strict=True)
        sums = torch.cat([weights.double() @ half for weights, half in weighted], 2).float()
        wanted = torch.stack([invert(relation, self.view.graph.relations), relation], 1)
        answering, asking = logs.gather(2, wanted[:, None].expand(-1, 2, -1)).unbind(2)

        def finish(asked: Tensor, sums: Tensor, *own: Tensor) -> tuple[Tensor]:
            return (self.encoder.finish(asked, [sums], *own),)

        given = self.asked, sums, answering, asking, logs[:, :, -1]
        return (finish(*given) if self.encoder.training else in_tiles(finish, *given))[0], answering

    def ask(self, toward: Tensor, slope: Tensor) -> None:
        """Set the priors: an entity's features along `toward`, plus `slope` times its log count."""
        question, order = self.question.sort(stable=True)
        parts = toward.index_select(0, order).split(torch.bincount(question).tolist())
        tables = [self._product(*pair) for pair in zip(parts, self.questions.features, strict=True)]
        prior = (
            tables[0] if len(tables) == 1 else torch.cat(tables).index_select(0, order.argsort())
        )
        self.background = prior + slope * self.questions.counts.index_select(0, self.question)
        if not self.view.is_whole:
            self.of_ends = ((self.ends * toward[:, None]).sum(2) + slope * self.answering).flatten()

    def _product(self, toward: Tensor, features: Tensor) -> Tensor:
        if self.encoder.training:
            return toward @ features.T
        return in_tiles(
            lambda tile: (tile @ features.T,), toward, size=64 if toward.is_cuda else 8
        )[0]

    def of(self, nodes: Nodes) -> Tensor:
        return self.features.index_select(0, self.encode(nodes).row)

    def encode(self, nodes: Nodes, earlier: Encoded | None = None) -> Encoded:
        row = self.index.of_entity.take(nodes.entity) + self.first_row.take(nodes.query)
        return Encoded(self.rows_with_ends(nodes, row))

    def table(self, depth: int, encoded: Encoded) -> tuple[Tensor, Tensor]:
        return self.features, encoded.row

    def prior(self, query: Tensor, entity: Tensor, encoded: Encoded) -> Tensor:
        cells = self.index.of_entity.take(entity).add_(query, alpha=len(self.index))
        return self.prior_with_ends(self.background.view(-1).index_select(0, cells), encoded.row)
