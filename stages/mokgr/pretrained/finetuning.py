"""Fine-tune the pretrained model on one graph.

Each epoch deals the training triples into folds anew. An episode asks for one fold, and its edges,
profiles, statistics and rules come from the others. So an answer looks exactly like a fact that
the graph lacks, and needs no decoys.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import polars as pl
import torch
from torch import Tensor

from kgrctl.graph.adjacency import index_type, shuffled
from kgrctl.graph.hiding import hiding_groups
from kgrctl.pipeline.machine import release_freed_memory
from kgrctl.rules.mining import Rules
from kgrctl.rules.reading import RULE_TABLE
from kgrctl.runtime import Runtime
from kgrctl.scoring import Card
from kgrctl.stage import Job

from ..config import MokgrConfig
from ..loss import is_exact
from .attributes import Attributes
from .knowledge import Knowledge
from .lessons import EpisodeTask, Lesson
from .model import CountedContext, Pretrained

FOLDS, LARGEST_FOLD = 12, 2**17  # at least; and its triples, beyond which there are more folds
NEWCOMERS, MOST_NEW = 0.04, 0.1  # with text: of the queries at least, and of the entities at most
RELATIONS = 8  # that a batch asks for, about. Each is encoded against all the others.
PROFILE_COST = 8  # beside one that is encoded once for a whole batch
PROFILES_PER_QUERY = {"cpu": 5e4, "cuda": 1e6}  # ranked in the time that one query is trained


class FineTuning(EpisodeTask):
    """An example is a place in the epoch. Its fold and its triple follow from the epoch's seed."""

    has_start = True

    def __init__(
        self, config: MokgrConfig, model: Pretrained, attributes: Attributes, runtime: Runtime
    ) -> None:
        super().__init__(model, attributes, runtime)
        dataset = self.dataset
        self.config, self.muon, self.examples = config, config.muon, 2 * len(dataset.train)
        self.scoring_cost += (
            len(attributes.linked.profiles) / PROFILES_PER_QUERY[runtime.device.type]
        )
        self.groups = hiding_groups(dataset.train, dataset.entities, dataset.pairs_apart)
        self.count = int(self.groups.max()) + 1
        self.folds = min(max(FOLDS, -(-len(dataset.train) // LARGEST_FOLD)), self.count)
        # The share of queries that are to have an end with no fact.
        self.alone = float((dataset.degree[dataset.valid[:, ::2]] == 0).any(1).double().mean())
        self.alone = max(self.alone, NEWCOMERS * config.text)
        self.read = self.model.read(attributes)
        self.seed, self.episode = 0, dict[int, Lesson]()

    def order(self, epoch: int, seed: int) -> Tensor:
        self.seed, self.episode = seed, {}
        return torch.arange(self.examples, dtype=index_type(self.examples))

    def lessons(self, batch: Tensor) -> Iterator[Lesson]:
        folds = batch * self.folds // self.examples
        for fold in folds.unique().tolist():
            if fold not in self.episode:
                self.episode.clear()
                self.episode[fold] = self._episode(fold)
                release_freed_memory()
            lesson = self.episode[fold]
            yield lesson._replace(
                triples=lesson.triples[batch[folds == fold] % len(lesson.triples)]
            )

    def _held_out(self, fold: int) -> Tensor:
        """Mark a fold's triples. With text, some entities lose all theirs, as if they were new."""
        whole = self.dataset
        dealt = shuffled(self.count, self.seed, index_type(self.count)).to(whole.device)
        held = (dealt % self.folds == fold).take(self.groups)
        if self.config.text:
            share = min(self.alone / max(1 - self.alone, 1e-9) / self.folds / 2, MOST_NEW)
            new = shuffled(whole.entities, self.seed + fold) < int(share * whole.entities)
            held |= new.to(whole.device)[whole.train[:, ::2]].any(1)
        return held

    def _episode(self, fold: int) -> Lesson:
        config, whole, held = self.config, self.attributes.linked, self._held_out(fold)
        facts, asked = self.dataset.train[~held], self.dataset.train[held]
        degree = torch.bincount(facts[:, ::2].flatten(), minlength=whole.entities)
        links = self.attributes.links(facts) + facts.new_tensor([0, self.dataset.relations, 0])
        rest = replace(whole, train=torch.cat([facts, links]), valid=asked, artifact=None)
        del facts, links
        asked = rest.shuffled_valid()
        if config.skip_isolated is not False:
            asked = _thinned(asked, (degree[asked[:, ::2]] == 0).any(1), self.alone)
        known = Knowledge.for_asking(rest, asked[:, 1].unique())
        context = CountedContext(
            rest.graph, rest.profiles, memory=self.memory, known=known, **self.read
        )
        context = replace(context, exact=is_exact(context, config.filtered_loss, PROFILE_COST))
        asked = _in_runs(asked, max(config.batch_size // RELATIONS, 1), self.seed)
        return Lesson(context, whole.train_answers if config.filtered_loss else None, asked)

    def write(self, job: Job[MokgrConfig]) -> None:
        linked = self.attributes.linked
        Card.of(linked, self.attributes.features).write(job.out)
        rules, own = (
            Rules.of(linked).table(linked.relation_names["name"]),
            self.dataset.relation_names["name"],
        )
        of_facts = pl.col("head").is_in([*own, *(own + "^-1")])
        rules.filter(of_facts).write_ipc(job.out / RULE_TABLE, compression="zstd")


def _thinned(asked: Tensor, alone: Tensor, share: float) -> Tensor:
    """Drop queries that are marked `alone`, until they are at most that share."""
    wanted = int((~alone).sum()) * share / max(1 - share, 1e-9)
    return asked if alone.all() else asked[~alone | (alone.cumsum(0) <= wanted)]


def _in_runs(asked: Tensor, size: int, seed: int) -> Tensor:
    """Shuffled triples, reordered into short runs of one relation."""
    asked = asked[asked[:, 1].argsort(stable=True)]
    turn = shuffled(-(-len(asked) // size), seed).to(asked.device).repeat_interleave(size)
    return asked[turn[: len(asked)].argsort(stable=True)]
