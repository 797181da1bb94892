"""The stage `train-mokgr`: build the network that it starts from, and train that."""

from __future__ import annotations

from dataclasses import replace

import torch
from loguru import logger

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.inference.seen import seen_by
from kgrctl.ranking import rank
from kgrctl.scoring import WEIGHTS, Card, read_tensors
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, fit

from .config import MokgrConfig
from .inheriting import inherit
from .model import BY_RELATION
from .pretrained import SHIPPED
from .pretrained.attributes import FOR_NEWCOMERS, Attributes, features_for
from .pretrained.deepening import deepened
from .pretrained.finetuning import FineTuning
from .pretrained.model import Pretrained
from .pretrained.scorer import PretrainedScorer
from .starts import PRETRAINING
from .stored import weights_of
from .task import MokgrTask

TRIAL = 2000  # validation queries that decide which links are kept
FAINT = 0.05  # a new relation starts so, or its random vectors would disturb all other answers


def train(job: Job[MokgrConfig]) -> Values:
    config, start = job.config, job.inputs.get("start")
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    if start:
        dataset = _with_fresh_validation(dataset, start)
    origin = {"pretrained": "the pretrained model", "scratch": "scratch"}[config.start]
    logger.info("Starting from {}", f"the model {start.id}" if start else origin)

    make = _fine_tuning if config.start == "pretrained" else _from_scratch
    results = fit(job, dataset, lambda: make(job, dataset, start))
    results |= {"graphs": "any"} if config.start == "pretrained" else {}
    return results | ({"reads_attributes": True} if config.types or config.numbers else {})


def _fine_tuning(job: Job[MokgrConfig], dataset: Dataset, start: Artifact | None) -> Task:
    config = job.config
    weights = weights_of(start) if start else read_tensors(SHIPPED / WEIGHTS)
    updating = start is not None and start.stage not in PRETRAINING
    card = Card.read(start) if start and updating else Card([], features_for(config, dataset))
    attributes = Attributes(dataset, card.features, job.inputs.get("vectors"))
    if config.text and not updating:
        model = Pretrained.of(weights, job.runtime.kernels).to(dataset.device)
        attributes = _with_helpful_links(attributes, model, job.runtime.memory(config.max_memory))
    known = card.places(attributes.linked), attributes
    model = Pretrained.of(deepened(weights, config.max_length), job.runtime.kernels, config, *known)
    return FineTuning(config, model, attributes, job.runtime)


def _with_helpful_links(every: Attributes, model: Pretrained, memory: float) -> Attributes:
    """Links take the place of facts in a query's budgets, so they must show that they help."""
    few, sample = (
        replace(every, features=[*every.features, FOR_NEWCOMERS]),
        every.plain.shuffled_valid()[:TRIAL],
    )
    with_few, with_every = (
        rank(PretrainedScorer(model, x, memory), sample, x.plain.fitting_answers).metrics()["mrr"]
        for x in (few, every)
    )
    kept = "all are kept" if with_every > with_few else "only entities with no fact keep theirs"
    logger.info(
        "Links by text take valid MRR from {:.3f} to {:.3f}, so {}", with_few, with_every, kept
    )
    return every if with_every > with_few else few


def _from_scratch(job: Job[MokgrConfig], dataset: Dataset, start: Artifact | None) -> Task:
    """That network, which an earlier one of its kind may give its weights."""
    task = MokgrTask(job.config, dataset, job.runtime, job.inputs.get("ppr"))
    if start:
        rows, task.has_start = Card.read(start).places(dataset), True
        inherit(task.model, weights_of(start), rows, BY_RELATION, FAINT)
    return task


def _with_fresh_validation(dataset: Dataset, start: Artifact) -> Dataset:
    """Validation triples that the start was trained on can judge nothing, so they join training."""
    if not (seen := seen_by(start, dataset, dataset.valid)).any():
        return dataset
    if seen.all():
        raise UserError("The start was trained on every validation triple, so none can judge it.")
    logger.info(
        "The start was trained on {} validation triples; they are left out", int(seen.sum())
    )
    train = torch.cat([dataset.train, dataset.valid[seen]]).unique(dim=0)
    return replace(dataset, train=train, valid=dataset.valid[~seen])
