"""MoKGR with no weight that belongs to a relation or an entity."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Self

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Kernels, Messages, View
from kgrctl.rules.evidence import Evidence, gather

from ..context import GraphContext
from ..layer import Layer
from ..propagation import Beginning, Propagation
from .config import Shape
from .encoder import Questions, StatisticsEncoder
from .features import CountedFeatures
from .knowledge import Knowledge
from .seeds import Seeder


@dataclass(frozen=True, kw_only=True)
class CountedContext(GraphContext):
    known: Knowledge
    questions: Callable[[int], Questions] | None = None  # of one relation, if the weights are fixed


class CountedLayer(Layer):
    def __init__(self, shape: Shape, place: int) -> None:
        super().__init__(shape.config)
        self.tables = slice(3 * place, 3 * place + 3)

    def messages(
        self, states: Tensor, keys: Tensor, batch: CountedFeatures
    ) -> tuple[Messages, Tensor]:
        context, *tables = batch.questions.tables[self.tables]
        scale, shift = (t[0] if len(t) == 1 else t.index_select(0, batch.question) for t in tables)
        context = context.index_select(0, batch.question)
        return Messages(states, keys, context, self.attention, scale, shift), batch.asked


class Pretrained(Propagation):
    """Its weights include its shape, so that they describe it whole."""

    def __init__(self, shape: Shape, kernels: Kernels) -> None:
        layers = [CountedLayer(shape, place) for place in range(shape.max_length)]
        super().__init__(shape.config, layers, kernels)
        self.encoder, self.seeder = StatisticsEncoder(self.config), Seeder(shape.width)
        self.seeds = shape.seeds
        self.register_buffer("shape", torch.tensor(astuple(shape)))

    @classmethod
    def of(cls, weights: dict[str, Tensor], kernels: Kernels) -> Self:
        with torch.random.fork_rng(devices=[]):
            model = cls(Shape(*weights["shape"].tolist()), kernels)
        model.load_state_dict(weights)
        return model

    def begin(
        self, context: CountedContext, view: View[Graph], subject: Tensor, relation: Tensor
    ) -> Beginning:
        known, (asked, question) = context.known, relation.unique(return_inverse=True)
        if context.questions:
            questions = Questions.join(list(map(context.questions, asked.tolist())))
        else:
            questions = self.encoder(known, asked)
        given = known.profiles, questions, question, view, subject, relation
        queries = torch.stack([subject, relation], 1).cpu(), view.hidden.cpu()
        evidence = gather(known.graph, known.rules, *queries, self.seeds)
        evidence = Evidence(*(tensor.to(subject.device) for tensor in evidence))
        return self.seeder(CountedFeatures(self.encoder, *given), subject, evidence)
