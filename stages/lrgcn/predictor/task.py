"""Pretrain the predictor, and load it as a scorer."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph.hiding import hiding_groups
from kgrctl.runtime import Runtime, autocast
from kgrctl.scoring import WEIGHTS, read_tensors
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, collectives, fit

from ..config import PredictorConfig
from .backbone import Encoded
from .losses import Likelihood, Questions
from .model import Predictor, PredictorScorer


class PredictorTask(Task):
    """A fact is an index into the directed training triples."""

    model: Predictor
    scoring_cost = 0.2

    def __init__(self, model: Predictor, dataset: Dataset, precision: str | None) -> None:
        self.model, self.config, self.dataset = model, model.config, dataset
        self.replayable = model.backbone.replayable
        self.autocast = autocast(precision, dataset.device)
        self.triples = dataset.directed(dataset.train)
        subject, relation, answer = self.triples.unbind(1)
        self.questions = Questions(subject * 2 * dataset.relations + relation, answer)
        self.softmax = self.config.loss == "softmax"
        # An entity that has its own embedding must be asked about, or it would learn nothing.
        asked = dataset.worth_asking(dataset.pairs_apart) | (self.config.anchor_degree <= 1)
        self.pool = (
            asked.nonzero()[:, 0] if self.softmax else self.questions.of_fact[asked].unique()
        )
        self.examples = len(self.pool)
        # Triples with one number here are hidden together.
        self.hidden_with = hiding_groups(dataset.train, dataset.entities, dataset.pairs_apart)
        self.scale = 1 if self.softmax else 1 / dataset.entities  # BCE is a mean over entities

    def loss(self, batch: Tensor) -> Tensor:
        facts = self.facts(batch)
        with self.autocast:
            encoded = self.encode(facts)
            return self.label_loss(encoded, facts, self.judge(encoded, facts))

    def facts(self, batch: Tensor) -> Tensor:
        return self.pool[batch] if self.softmax else self.questions.pick(self.pool[batch])

    def encode(self, facts: Tensor) -> Encoded:
        """Tell the backbone which triples are asked about, so that it can hide them."""
        count, ones = len(self.dataset.train), torch.ones_like(facts)
        if not self.softmax:  # all of a question's answers are asked about at once
            _, place, valid = self.questions.lists.read(self.questions.of_fact[facts])
            facts, ones = self.questions.facts[place], valid.long()
        asked = ones.new_zeros(count).index_add_(0, self.hidden_with[facts % count], ones)
        return self.model.backbone.encode(collectives.all_reduce_sum(asked)[self.hidden_with] > 0)

    def judge(
        self,
        encoded: Encoded,
        facts: Tensor,
        pairs: tuple[Tensor, Tensor] | None = None,
        auxiliary: bool = False,
    ) -> Likelihood:
        subject, relation, answer = self.triples[facts].unbind(1)
        vectors = (
            encoded.entities.index_select(0, subject),
            encoded.relations.index_select(0, relation),
        )
        logits = self.model.logits(encoded, self.model.backbone.ask(*vectors, auxiliary))
        targets = self.questions.targets(facts)
        prior = self.model.prior(subject, relation, (answer, targets)) if self.model.prior else None
        return Likelihood(logits, self.softmax, answer, targets, prior, pairs)

    def label_loss(self, encoded: Encoded, facts: Tensor, likelihood: Likelihood) -> Tensor:
        """(2), and the backbone's own penalty."""
        penalty = self.model.backbone.penalty(encoded, self.triples[facts])
        return self.scale * (likelihood.loss(self.config.smoothing).mean() + penalty)

    def scorer(self) -> PredictorScorer:
        return PredictorScorer(self.model)


def train(job: Job[PredictorConfig]) -> Values:
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)

    def make() -> PredictorTask:
        model = Predictor(job.config, dataset, job.inputs.get("vectors")).to(dataset.device)
        return PredictorTask(model, dataset, job.config.precision)

    return fit(job, dataset, make)


def restore(artifact: Artifact, dataset: Dataset) -> Predictor:
    """The predictor within a result of pretrain-gnn or of train-lrgcn."""
    origin = artifact.input("gnn") if "gnn" in artifact.inputs else artifact
    vectors = origin.input("vectors") if "vectors" in origin.inputs else None
    model = Predictor(PredictorConfig.of(origin.config), dataset, vectors)
    weights = read_tensors(artifact.path / WEIGHTS)
    model.load_state_dict({k: v for k, v in weights.items() if not k.startswith("joint.")})
    return model.to(dataset.device)


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> PredictorScorer:
    return PredictorScorer(restore(artifact, dataset))
