"""Pretrain MoKGR in episodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.stage import Job, Values
from kgrctl.training import collectives, fit

from .attributes import Attributes
from .config import PretrainConfig
from .episodes import episode
from .knowledge import Knowledge
from .lessons import EpisodeTask, Lesson
from .model import CountedContext, Pretrained

LESSON = 32  # queries of a step that share a graph
LESSONS, STREAMS = 24, 24  # in a stream of episodes; and streams, which take turns
EPOCH = 4 * LESSON * LESSONS * STREAMS


class PretrainTask(EpisodeTask):
    """An example's number alone decides its episode, so a resumed run meets the same ones."""

    examples, muon = EPOCH, 0.7

    def __init__(self, config: PretrainConfig, sources: list[Dataset], runtime: Runtime) -> None:
        super().__init__(
            Pretrained(config.shape, runtime.kernels), Attributes(sources[0], []), runtime
        )
        self.config, self.sources = config, [source.train.cpu().numpy() for source in sources]
        self.stream = lru_cache(2 * STREAMS)(self._stream)

    def order(self, epoch: int, seed: int) -> Tensor:
        """With N processes, every N-th example is of one lesson, so each builds only its own."""
        examples, ranks = epoch * EPOCH + torch.arange(EPOCH), collectives.world_size()
        ranks = ranks if STREAMS % ranks == 0 else 1
        return examples.view(-1, ranks, LESSON).transpose(1, 2).flatten()

    def _stream(self, number: int) -> list[Lesson]:
        draw, device = np.random.default_rng([self.config.seed, number]), self.dataset.device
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

    def lessons(self, batch: Tensor) -> Iterator[Lesson]:
        for number in (batch // LESSON).unique().tolist():
            window, turn = divmod(number, LESSONS * STREAMS)
            lesson = self.stream(window * STREAMS + turn % STREAMS)[turn // STREAMS]
            yield lesson._replace(triples=lesson.triples[batch[batch // LESSON == number] % LESSON])


def pretrain(job: Job[PretrainConfig]) -> Values:
    sources = [Dataset.load(data, job.runtime.device) for data in job.all("data")]
    return fit(job, sources[0], lambda: PretrainTask(job.config, sources, job.runtime))
