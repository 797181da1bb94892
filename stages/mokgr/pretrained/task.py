"""Pretrain MoKGR in episodes."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import Answers
from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.stage import Job, Values
from kgrctl.training import Task, collectives, fit

from ..balance import Balance
from ..loss import cross_entropy
from .config import PretrainConfig
from .episodes import episode
from .knowledge import Knowledge
from .model import CountedContext, Pretrained
from .scorer import PretrainedScorer

LESSON = 32  # queries of a step that share a graph
LESSONS, STREAMS = 24, 24  # in a stream of episodes; and streams, which take turns
EPOCH = 4 * LESSON * LESSONS * STREAMS


class Lesson(NamedTuple):
    context: CountedContext
    known: Answers
    triples: Tensor  # [LESSON, 3], held out of the graph


class PretrainTask(Task):
    """An example's number alone decides its episode, so a resumed run meets the same ones."""

    model: Pretrained
    examples, muon = EPOCH, 0.7

    def __init__(self, config: PretrainConfig, sources: list[Dataset], runtime: Runtime) -> None:
        self.config, self.runtime, self.dataset = config, runtime, sources[0]
        self.sources = [source.train.cpu().numpy() for source in sources]
        self.model = Pretrained(config.shape, runtime.kernels).to(runtime.device)
        self.balance = Balance(self.model.config, runtime.device)
        self.stream = lru_cache(2 * STREAMS)(self._stream)

    def order(self, epoch: int, seed: int) -> Tensor:
        """With N processes, every N-th example is of one lesson, so each builds only its own."""
        examples, ranks = epoch * EPOCH + torch.arange(EPOCH), collectives.world_size()
        ranks = ranks if STREAMS % ranks == 0 else 1
        return examples.view(-1, ranks, LESSON).transpose(1, 2).flatten()

    def _stream(self, number: int) -> list[Lesson]:
        draw, device = np.random.default_rng([self.config.seed, number]), self.runtime.device
        lessons: list[Lesson] = []
        while room := LESSON * (LESSONS - len(lessons)):
            dataset = episode(draw, self.sources, self.config.generated)
            asked = dataset.shuffled_valid()
            asked = asked[: min(len(asked) // LESSON * LESSON, room)].view(-1, LESSON, 3)
            dataset = replace(
                dataset, train=dataset.train.to(device), valid=dataset.valid.to(device)
            )
            known = Knowledge.for_asking(dataset, asked[:, :, 1].unique())
            context = CountedContext(dataset.graph, dataset.profiles, known=known)
            lessons += [Lesson(context, dataset.fitting_answers, each) for each in asked.to(device)]
        return lessons

    def loss(self, batch: Tensor) -> Tensor:
        outcomes, total, kernels = [], batch.new_zeros((), dtype=torch.float32), self.model.kernels
        for number in (batch // LESSON).unique().tolist():
            window, turn = divmod(number, LESSONS * STREAMS)
            context, known, triples = self.stream(window * STREAMS + turn % STREAMS)[
                turn // STREAMS
            ]
            triples = triples[batch[batch // LESSON == number] % LESSON]
            # The triples are not in the graph. Hiding them only makes the outcome list each answer.
            view = View.without(context.graph, triples)
            outcomes.append(found := self.model(context, view, *triples.T[:2].contiguous()))
            total = total + len(triples) * cross_entropy(found, triples, context, kernels, known)
        return total / len(batch) + self.balance(*outcomes)

    def matrices(self) -> list[nn.Parameter]:
        weights = (p for name, p in self.model.named_parameters() if "gate" not in name)
        least = self.config.width // 2
        return [p for p in weights if p.dim() > 1 and min(p.shape[-2:]) >= max(least, 8)]

    def scorer(self) -> PretrainedScorer:
        return PretrainedScorer(self.model, self.dataset, self.runtime.memory())

    def statistics(self) -> dict[str, float]:
        return self.balance.shares()


def pretrain(job: Job[PretrainConfig]) -> Values:
    sources = [Dataset.load(data, job.runtime.device) for data in job.all("data")]
    return fit(job, sources[0], lambda: PretrainTask(job.config, sources, job.runtime))
