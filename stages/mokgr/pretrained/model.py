"""MoKGR that needs no weight for any relation or entity."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Kernels, Messages, View
from kgrctl.rules.evidence import Evidence, gather

from ..config import MokgrConfig
from ..context import GraphContext
from ..inheriting import inherit
from ..layer import Layer
from ..listing import Outcome
from ..propagation import Beginning, Propagation
from .attributes import Attributes
from .config import Shape
from .encoder import Questions, StatisticsEncoder
from .features import CountedFeatures
from .knowledge import Knowledge
from .numbers import Numbers
from .seeds import Seeder
from .words import Words, WordScores, components

LEARNT = re.compile(r"(encoder|words)\.learnt\..*")


@dataclass(frozen=True, kw_only=True)
class CountedContext(GraphContext):
    known: Knowledge
    questions: Callable[[int], Questions] | None = None  # of one relation, if the weights are fixed
    numbers: Numbers | None = None
    words: Words | None = None
    exact: bool = True  # whether training encodes every profile, or only those that it reaches


class CountedLayer(Layer):
    def __init__(self, config: MokgrConfig, place: int) -> None:
        super().__init__(config)
        self.tables = slice(3 * place, 3 * place + 3)

    def messages(
        self, states: Tensor, keys: Tensor, batch: CountedFeatures
    ) -> tuple[Messages, Tensor]:
        context, *tables = batch.questions.tables[self.tables]
        scale, shift = (t[0] if len(t) == 1 else t.index_select(0, batch.question) for t in tables)
        context = context.index_select(0, batch.question)
        return Messages(states, keys, context, self.attention, scale, shift), batch.asked


class Pretrained(Propagation):
    """Its weights include its shape. With `kinds`, it has `LearntVectors` of so many rows.

    It may also have weights for so many `numbers`, and for texts whose main axes are `basis`.
    """

    def __init__(
        self,
        shape: Shape,
        kernels: Kernels,
        config: MokgrConfig | None = None,
        kinds: int = 0,
        numbers: int = 0,
        basis: Tensor | None = None,
    ) -> None:
        config = config or shape.config
        layers = [CountedLayer(config, place) for place in range(config.max_length)]
        super().__init__(config, layers, kernels)
        self.encoder = StatisticsEncoder(config, kernels, kinds, numbers)
        self.seeder = Seeder(config.width)
        self.words = None if basis is None else WordScores(kinds, basis)
        self.seeds = shape.seeds
        self.register_buffer("shape", torch.tensor(astuple(shape)))

    @classmethod
    def of(
        cls,
        weights: dict[str, Tensor],
        kernels: Kernels,
        config: MokgrConfig | None = None,
        rows: list[int] | None = None,
        attributes: Attributes | None = None,
    ) -> Self:
        """With `rows`, as from `Card.places`, it has learnt vectors for a graph's relations."""
        numbers, basis = attributes and attributes.numbers, weights.get("words.basis")
        if basis is None and attributes and attributes.text and attributes.text_helps:
            basis = components(attributes.text)
        sizes = len(rows or ()), numbers.attributes if numbers else 0
        with torch.random.fork_rng(devices=[]):
            model = cls(Shape(*weights["shape"].tolist()), kernels, config, *sizes, basis)
        fresh = model.words.state_dict(prefix="words.") if model.words else {}
        shared = {name: tensor for name, tensor in fresh.items() if not LEARNT.fullmatch(name)}
        inherit(model, shared | weights, rows or [], LEARNT)
        return model

    def read(self, attributes: Attributes) -> dict[str, Any]:
        """The fields of a context that hold the entities' attributes."""
        words = self.words and attributes.text and Words.of(attributes.text, self.words.basis)
        return {"numbers": attributes.numbers, "words": words}

    def forward(  # type: ignore[override]
        self,
        context: CountedContext,
        view: View[Graph],
        subject: Tensor,
        relation: Tensor,
        trace: bool = False,
    ) -> Outcome:
        found = super().forward(context, view, subject, relation, trace)
        if context.numbers or context.words:
            # The last column lists a hidden answer that was not reached. It must gain nothing.
            reached = F.pad(found.entity[:, :-1], (0, 1), value=view.graph.entities)
        if context.numbers and self.encoder.learnt:
            weights = self.encoder.learnt.of_numbers(relation)
            found.scores = found.scores + context.numbers.scores(weights, subject, reached)
        if context.words and self.words:
            given = context.words, subject, relation, reached, self.kernels
            found.scores = found.scores + self.words(*given)
        return found

    def begin(
        self, context: CountedContext, view: View[Graph], subject: Tensor, relation: Tensor
    ) -> Beginning:
        known, (asked, question) = context.known, relation.unique(return_inverse=True)
        if context.questions:
            questions = Questions.join(list(map(context.questions, asked.tolist())))
        else:
            questions = self.encoder(known, asked)
            if context.exact:
                questions = self.encoder.with_profiles(questions, known.profiles)
        given = known.profiles, questions, question, view, subject, relation
        queries = torch.stack([subject, relation], 1).cpu(), view.hidden.cpu()
        evidence = gather(known.graph, known.rules, *queries, self.seeds)
        evidence = Evidence(*(tensor.to(subject.device) for tensor in evidence))
        return self.seeder(CountedFeatures(self.encoder, *given), subject, evidence)
