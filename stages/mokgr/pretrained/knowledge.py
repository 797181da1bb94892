"""All that a pretrained model counts in a graph before it answers."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import Graph
from kgrctl.graph.profiles import ProfileIndex
from kgrctl.rules.mining import Rules

from .statistics import Statistics


@dataclass(frozen=True, eq=False)
class Knowledge:
    graph: Graph  # on the CPU, like the statistics and the rules
    statistics: Statistics
    rules: Rules
    profiles: ProfileIndex

    @classmethod
    def of(cls, dataset: Dataset, fold: int | None = None) -> Knowledge:
        """The statistics and the rules are those of the training triples, less any given fold."""
        statistics = dataset.counted(Statistics, Statistics.count, fold)
        return cls(dataset.on_cpu.graph, statistics, Rules.of(dataset, fold), dataset.profiles)

    @classmethod
    def for_asking(cls, dataset: Dataset, relations: Tensor) -> Knowledge:
        """With the rules of some directed relations only."""
        graph = dataset.on_cpu.graph
        return cls(graph, Statistics.count(graph), Rules.mine(graph, relations), dataset.profiles)
