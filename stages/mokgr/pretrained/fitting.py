"""Make the shipped weights a model of one dataset, with probabilities that are fitted to it."""

from __future__ import annotations

from dataclasses import replace
from shutil import copyfile

import torch

from kgrctl.config import DeviceConfig
from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.graph.adjacency import shuffled
from kgrctl.inference import likelihood
from kgrctl.inference.counting import backed
from kgrctl.inference.engine import Engine
from kgrctl.inference.fallback import compare_with_counting
from kgrctl.ranking import rank
from kgrctl.rules.mining import Rules
from kgrctl.rules.reading import RULE_TABLE
from kgrctl.scoring import WEIGHTS, read_tensors, write_curve
from kgrctl.stage import Job, Values

from . import SHIPPED
from .model import Pretrained
from .scorer import PretrainedScorer

SAMPLE, FEWEST = 600, 32  # directed validation triples to fit on
PROFILES = 2**25  # scored for that sample at most


@torch.no_grad()
def fit(job: Job[DeviceConfig]) -> Values:
    dataset, runtime = Dataset.load(job.inputs["data"], job.runtime.device), job.runtime
    rules = Rules.of(dataset).table(dataset.relation_names["name"])
    dataset = dataset if len(dataset.valid) else _with_validation(dataset)
    model = Pretrained.of(read_tensors(SHIPPED / WEIGHTS), runtime.kernels).to(runtime.device)
    scorer = PretrainedScorer(model, dataset, runtime.memory())
    size = max(min(SAMPLE, PROFILES // len(dataset.profiles)), FEWEST)
    sample = dataset.shuffled_valid()[: size // 2]
    mrr = rank(scorer, sample, dataset.fitting_answers).metrics()["mrr"]
    results = {"valid_mrr": mrr, "valid_queries": len(sample), "rules": len(rules)}
    results |= compare_with_counting(scorer, dataset, sample, mrr, fall_back=True)
    write_curve(job.out, likelihood.fit(Engine(backed(scorer, dataset, results), dataset), size))
    copyfile(SHIPPED / WEIGHTS, job.out / WEIGHTS)
    rules.write_ipc(job.out / RULE_TABLE, compression="zstd")
    return results | runtime.report()


def _with_validation(dataset: Dataset) -> Dataset:
    """The model has seen no training triple, so a twentieth of them will do."""
    if len(dataset.train) < 2:
        raise UserError("Probabilities cannot be fitted to a graph of one triple.")
    triples, held = dataset.train[shuffled(len(dataset.train))], -(-len(dataset.train) // 20)
    return replace(dataset, train=triples[held:], valid=triples[:held])
