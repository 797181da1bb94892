"""A model with nothing to learn. Its scorer is all that eval, predict, blend and report need."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl import Artifact
from kgrctl.dataset import Dataset
from kgrctl.ranking import calibrate
from kgrctl.runtime import Runtime
from kgrctl.scoring import write_curve
from kgrctl.stage import Job, Values

from . import NeighboursConfig


class Neighbours:
    batch_size = 64

    def __init__(self, dataset: Dataset, damping: float) -> None:
        self.graph, self.worth = dataset.graph, (dataset.degree + 1.0) ** -damping

    @classmethod
    def load(cls, artifact: Artifact, dataset: Dataset, runtime: Runtime) -> Neighbours:
        return cls(dataset, artifact.config["damping"])

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        query, _, near = self.graph.edges(subject)
        step, _, far = self.graph.edges(near)
        scores = torch.zeros(len(subject), self.graph.entities, device=subject.device)
        return scores.index_put_((query[step], far), self.worth[near[step]], accumulate=True)


def build(job: Job[NeighboursConfig]) -> Values:
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    ranks, curve = calibrate(Neighbours(dataset, job.config.damping), dataset, sample=2000)
    write_curve(job.out, curve)
    return {"valid_mrr": ranks.metrics()["mrr"]}
