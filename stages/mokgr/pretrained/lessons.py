"""Training on queries that are held out of the graph that answers them."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kgrctl.graph.adjacency import Answers
from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.training import Task, collectives

from ..balance import Balance
from ..loss import cross_entropy
from .attributes import Attributes
from .model import CountedContext, Pretrained
from .scorer import PretrainedScorer


class Lesson(NamedTuple):
    context: CountedContext
    known: Answers | None  # left out of the softmax
    triples: Tensor  # directed, and held out of the graph


class EpisodeTask(Task):
    model: Pretrained

    def __init__(self, model: Pretrained, attributes: Attributes, runtime: Runtime) -> None:
        self.model, self.attributes = model.to(runtime.device), attributes
        self.dataset = attributes.plain
        self.memory = runtime.memory(model.config.max_memory)
        self.balance = Balance(model.config, runtime.device)

    @abstractmethod
    def lessons(self, batch: Tensor) -> Iterable[Lesson]:
        """The batch's examples, by the graph that they share."""

    def loss(self, batch: Tensor) -> Tensor:
        outcomes, total, kernels = [], batch.new_zeros((), dtype=torch.float32), self.model.kernels
        with collectives.sharing_out_of_memory():
            for context, known, triples in self.lessons(batch):
                # The graph lacks the triples. Hiding them only makes the outcome list each answer.
                view = View.without(context.graph, triples)
                outcomes.append(found := self.model(context, view, *triples.T[:2].contiguous()))
                loss = cross_entropy(found, triples, context, kernels, known, context.exact)
                total = total + len(triples) * loss
        return total / len(batch) + self.balance(*outcomes)

    def matrices(self) -> list[nn.Parameter]:
        named, least = self.model.named_parameters(), max(self.model.config.width // 2, 8)
        weights = (p for name, p in named if not re.search("gate|learnt|words", name))
        return [p for p in weights if p.dim() > 1 and min(p.shape[-2:]) >= least]

    def scorer(self) -> PretrainedScorer:
        return PretrainedScorer(self.model, self.attributes, self.memory)

    def statistics(self) -> dict[str, float]:
        return self.balance.shares()
