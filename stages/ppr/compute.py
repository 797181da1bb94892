"""Stream every entity's top PPR scores to HDF5, then size the subgraphs on validation data."""

from __future__ import annotations

import math
from collections.abc import Callable

import h5py
import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.graph.adjacency import Graph
from kgrctl.graph.pagerank import CONTINUE, LISTS, Subgraphs, iterate, transitions
from kgrctl.pipeline.progress import bar, clock
from kgrctl.stage import Job, Values

from . import PprConfig

CELLS = 2**24  # scores held at once on a CPU; a GPU holds 16 times as many
SAMPLE = 1000  # validation queries that size the subgraphs
REACH = 8  # hops within which an answer counts as reachable
Solver = Callable[[int, int], tuple[Tensor, Tensor]]


def power_solver(graph: Graph, tolerance: float) -> tuple[Solver, int]:
    """Power iteration on blocks of subjects: dense, regular work that suits a GPU."""
    moves, steps = transitions(graph), math.ceil(math.log(tolerance) / math.log(CONTINUE))

    def solve(first: int, count: int) -> tuple[Tensor, Tensor]:
        subject = torch.arange(first, first + count, device=graph.device)
        start = torch.zeros(graph.entities, count, device=graph.device)
        every = torch.arange(graph.entities, device=graph.device).expand(count, -1)
        return every, iterate(moves, subject, start, steps).T

    return solve, graph.entities


def compute(job: Job[PprConfig]) -> Values:
    config, start = job.config, clock()
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    if not len(dataset.valid):
        raise UserError("The dataset has no validation triples, which ppr needs to size subgraphs.")
    graph, top = dataset.graph, min(config.top, dataset.entities)
    if job.runtime.kernels.name == "numba":
        from .push import pusher

        solve, width = pusher(graph, config.tolerance)
    else:
        solve, width = power_solver(graph, config.tolerance)
    cells = CELLS * (16 if graph.device.type == "cuda" else 1)
    with (job.out / LISTS).open("w+b") as stream, h5py.File(stream, "w") as file:
        entity, score = (
            file.create_dataset(name, (graph.entities, top), kind, track_times=False)
            for name, kind in (("entity", "i4"), ("score", "f4"))
        )
        with bar("PageRank", "entities") as report:
            for first in range(0, graph.entities, block := max(1, cells // width)):
                found, scores = solve(first, min(block, graph.entities - first))
                missing = (0, max(0, top - scores.shape[1]))
                scores, places = F.pad(scores, missing).topk(top)
                rows = slice(first, first + len(scores))
                entity[rows] = F.pad(found, missing).gather(1, places).int().cpu().numpy()
                score[rows] = scores.cpu().numpy()
                report(rows.stop / graph.entities, rows.stop)
        sizing = _size(
            Subgraphs(graph, job.runtime.kernels, file, 0), dataset, config.coverage, cells
        )
    stored = (job.out / LISTS).stat().st_size
    return {"bytes": stored, "seconds": clock() - start, **sizing, **job.runtime.report()}


def _size(subgraphs: Subgraphs, dataset: Dataset, coverage: float, cells: int) -> Values:
    """The smallest subgraph that keeps the asked share of a sample's reachable answers."""
    sample = dataset.shuffled_valid()[:SAMPLE]
    places, batch = [], min(64, max(16, 4 * cells // dataset.entities))
    for subject, _, answer in (part.T for part in sample.split(batch)):
        masses = subgraphs.masses(subject)
        own = masses.gather(1, answer[:, None])
        reachable = own[:, 0] > 0
        if len(far := (~reachable).nonzero()[:, 0]):
            start = masses.new_zeros(dataset.entities, len(far))
            reach = iterate(subgraphs.moves, subject[far], start, REACH + 1)
            reachable[far] = reach.gather(0, answer[None, far])[0] > 0
        places.append((masses >= own).sum(1)[reachable])
    ordered = torch.cat(places).sort().values
    if not len(ordered):
        return {"subgraph": dataset.entities, "share": 1.0, "coverage": 1.0, "reachable": 0.0}
    size = int(ordered[max(math.ceil(coverage * len(ordered)) - 1, 0)])
    return {
        "subgraph": size,
        "share": size / dataset.entities,
        "coverage": float((ordered <= size).double().mean()),
        "reachable": len(ordered) / len(sample),
    }
