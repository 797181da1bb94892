"""Place validation answers in their subjects' PageRank, and choose the subgraphs' size."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.inference.batches import batch_size_for
from kgrctl.kernels import Kernels, View
from kgrctl.kernels.reaching import personalised_pagerank
from kgrctl.pipeline.progress import clock
from kgrctl.stage import Job, Values

from . import PprConfig

SAMPLE = 1000  # validation queries that size the subgraphs


def compute(job: Job[PprConfig]) -> Values:
    config, start = job.config, clock()
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    if not len(dataset.valid):
        raise UserError("The dataset has no validation triples, which ppr needs to size subgraphs.")
    sample, top = dataset.shuffled_valid()[:SAMPLE], min(config.top, dataset.entities)
    edges = min(round(1 / config.tolerance), len(dataset.graph.target))
    batches = sample.split(batch_size_for(16 * edges, 64, dataset.device))
    places = torch.cat([_places(job.runtime.kernels, dataset, x, top, edges) for x in batches])
    size, coverage = top, 1.0
    if len(places):
        size = int(places.kthvalue(max(math.ceil(config.coverage * len(places)), 1)).values)
        coverage = float((places <= size).double().mean())
    return {
        "subgraph": size,
        "share": size / dataset.entities,
        "coverage": coverage,
        "reachable": len(places) / len(sample),
        "seconds": clock() - start,
        **job.runtime.report(),
    }


def _places(kernels: Kernels, dataset: Dataset, triples: Tensor, top: int, edges: int) -> Tensor:
    """For each answer among its subject's top entities, how many score at least as much."""
    view, query = (
        View.whole(dataset.graph, len(triples)),
        torch.arange(len(triples), device=dataset.device),
    )
    nodes, scores = personalised_pagerank(kernels, view, triples[:, 0], top, edges)
    row = nodes.find(query, triples[:, 2], dataset.entities)
    ahead = (scores >= scores[row][nodes.query]) | (nodes.place == 0)
    return torch.bincount(nodes.query[ahead], minlength=len(triples))[row >= 0]
