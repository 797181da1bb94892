"""The entities as one batch of a pretrained model sees them."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph, invert
from kgrctl.graph.hiding import View
from kgrctl.graph.padding import distinct
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.inference.batches import in_tiles
from kgrctl.kernels import Nodes

from ..features import Encoded, Features
from ..kernels.spec import log_counts
from .encoder import Questions, StatisticsEncoder


class CountedFeatures(Features):
    """`question` is each query's row of `questions`.

    If those lack the profiles, it encodes only the ones that the batch reaches, as it reaches them.
    """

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
        self.questions, self.question, self.background = questions, question, None
        self.asked = questions.asked.index_select(0, question)
        self.features = (
            questions.profiles[0].flatten(0, 1) if questions.profiles else self.asked[:0]
        )
        self.first_row = question * len(index)
        if view.is_whole:
            self.known_answers = index.count(index.of_entity.take(subject), relation)
            return
        counts = view.counts_at_ends()
        self.known_answers = counts[:, 0].gather(1, relation[:, None])[:, 0]
        self.ends, self.answering = self._encode_ends(counts, relation)
        self.features = torch.cat([self.ends.flatten(0, 1), self.features])
        self.first_row += 2 * len(question) * bool(questions.profiles)

    def _encode_ends(self, counts: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        logs, entries = log_counts(counts), (counts > 0).sum(2).clamp(min=1)
        halves = self.questions.by_relation.index_select(0, self.question).double().chunk(2, 2)
        weighted = zip((logs, logs.sign()), halves, strict=True)
        sums = [(weights.double() @ half).float() for weights, half in weighted]
        graph = self.view.graph
        wanted = invert(relation, graph.relations), relation, torch.full_like(relation, graph.loop)
        logs = logs.gather(2, torch.stack(wanted, 1)[:, None].expand(-1, 2, -1))

        def finish(asked: Tensor, *given: Tensor) -> tuple[Tensor]:
            return (self.encoder.finish(self.encoder.profile_bias(asked)[:, None], *given),)

        given = self.asked, *sums, entries, logs
        (features,) = finish(*given) if self.encoder.training else in_tiles(finish, *given)
        return features, logs[:, :, 0]

    def ask(self, toward: Tensor, slope: Tensor) -> None:
        """Set the priors: an entity's features along `toward`, plus `slope` times its log count."""
        self.toward, self.slope = toward, slope
        if self.questions.profiles:
            self.background = self._priors(*self.questions.profiles)
        if not self.view.is_whole:
            self.of_ends = ((self.ends * toward[:, None]).sum(2) + slope * self.answering).flatten()

    def _priors(self, features_QUD: Tensor, counts_QU: Tensor) -> Tensor:
        """[B, U]."""
        question, order = self.question.sort(stable=True)
        parts = self.toward.index_select(0, order).split(torch.bincount(question).tolist())
        tables = [self._product(*pair) for pair in zip(parts, features_QUD, strict=True)]
        prior = (
            tables[0] if len(tables) == 1 else torch.cat(tables).index_select(0, order.argsort())
        )
        return prior + self.slope * counts_QU.index_select(0, self.question)

    def _product(self, toward: Tensor, features: Tensor) -> Tensor:
        if self.encoder.training:
            return toward @ features.T
        return in_tiles(
            lambda tile: (tile @ features.T,), toward, size=64 if toward.is_cuda else 8
        )[0]

    def of(self, nodes: Nodes) -> Tensor:
        features, row = self.table(0, self.encode(nodes))
        return features.index_select(0, row)

    def encode(self, nodes: Nodes, earlier: Encoded | None = None) -> Encoded:
        row = self.index.of_entity.take(nodes.entity) + self.first_row.take(nodes.query)
        if self.questions.profiles:
            return Encoded(self.rows_with_ends(nodes, row))
        profiles = len(self.index)
        pairs, row = distinct(row, len(self.questions.asked) * profiles)
        added, _ = self.encoder.describe(
            self.questions, self.index, pairs // profiles, pairs % profiles
        )
        features = (
            self.features if earlier is None or earlier.features is None else earlier.features
        )
        return Encoded(
            self.rows_with_ends(nodes, row + len(features)), torch.cat([features, added])
        )

    def table(self, depth: int, encoded: Encoded) -> tuple[Tensor, Tensor]:
        return self.features if encoded.features is None else encoded.features, encoded.row

    def prior(self, query: Tensor, entity: Tensor, encoded: Encoded) -> Tensor:
        profile, kernels = self.index.of_entity.take(entity), self.encoder.kernels
        if self.background is not None:
            cells = profile.add_(query, alpha=len(self.index))
            prior = self.background.view(-1).index_select(0, cells)
        else:
            answering = invert(self.questions.relation, self.view.graph.relations)[self.question]
            logs = log_counts(self.index.count(profile, answering.take(query), kernels))
            prior = kernels.pair_dots(self.toward, self.table(0, encoded)[0], query, encoded.row)
            prior = prior + self.slope[:, 0].index_select(0, query) * logs
        return self.prior_with_ends(prior, encoded.row)

    def prior_of_sample(self, entity: Tensor) -> Tensor:
        profile, column = distinct(self.index.of_entity.take(entity), len(self.index))
        found = self.encoder.profiles(self.questions, self.index, profile)
        return self._priors(*found).index_select(1, column)
