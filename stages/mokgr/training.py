"""The stage `train-mokgr`: build the network that it starts from, and train that."""

from __future__ import annotations

from dataclasses import replace

import torch
from loguru import logger

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.inference.seen import seen_by
from kgrctl.scoring import WEIGHTS, Card, read_tensors
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, fit

from .config import MokgrConfig
from .inheriting import inherit
from .model import BY_RELATION
from .pretrained import SHIPPED
from .pretrained.deepening import deepened
from .pretrained.finetuning import FineTuning
from .pretrained.model import Pretrained
from .stored import weights_of
from .task import MokgrTask

FAINT = 0.05  # a new relation starts so, or its random vectors would disturb all other answers


def train(job: Job[MokgrConfig]) -> Values:
    config, runtime, start = job.config, job.runtime, job.inputs.get("start")
    dataset = Dataset.load(job.inputs["data"], runtime.device)
    if start:
        dataset = _with_fresh_validation(dataset, start)
    origin = {"pretrained": "the pretrained model", "scratch": "scratch"}[config.start]
    logger.info("Starting from {}", f"the model {start.id}" if start else origin)

    def make() -> Task:
        weights = weights_of(start) if start else {}
        rows = (Card.read(start) if start else Card([], [])).places(dataset)
        if config.start == "pretrained":
            weights = weights or read_tensors(SHIPPED / WEIGHTS)
            weights = deepened(weights, config.max_length)
            model = Pretrained.of(weights, runtime.kernels, config, rows)
            return FineTuning(config, model, dataset, runtime)
        task = MokgrTask(config, dataset, runtime, job.inputs.get("ppr"))
        if start:
            inherit(task.model, weights, rows, BY_RELATION, FAINT)
            task.has_start = True
        return task

    return fit(job, dataset, make) | ({"graphs": "any"} if config.start == "pretrained" else {})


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
