"""What a model reads of the graph that it is bound to. None of it depends on the query."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import Graph
from kgrctl.graph.profiles import Classes, ProfileIndex
from kgrctl.store import Artifact

from .entities import Encodings


class Subgraphs(NamedTuple):
    """The paper's restriction of each query to its subject's top entities by PageRank."""

    share: float  # of the entities
    edges: int  # that a round of PageRank follows

    @classmethod
    def of(cls, ppr: Artifact) -> Subgraphs:
        # Version 1 of the stage iterated over the whole graph, whatever its tolerance.
        edges = round(1 / ppr.config["tolerance"]) if ppr.manifest["version"] > 1 else 2**31 - 1
        return cls(ppr.results["share"], edges)


@dataclass(frozen=True)
class GraphContext:
    graph: Graph
    classes: Classes  # of entities that score alike until a query reaches them
    subgraphs: Subgraphs | None = None
    memory: float = math.inf  # bytes for one batch
    encodings: Encodings | None = None

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        features: list[str],
        subgraphs: Subgraphs | None = None,
        memory: float = math.inf,
    ) -> GraphContext:
        classes = (
            dataset.profiles
            if "profiles" in features
            else Classes.single(dataset.entities, dataset.device)
        )
        return cls(dataset.graph, classes, subgraphs, memory)

    @property
    def profiles(self) -> ProfileIndex | None:
        return self.classes if isinstance(self.classes, ProfileIndex) else None
