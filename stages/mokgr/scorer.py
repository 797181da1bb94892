"""A trained MoKGR as a scorer, on its own graph or on any other with its relations."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import Graph
from kgrctl.graph.pagerank import Subgraphs
from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, Explanation, read_tensors, relation_rows
from kgrctl.store import Artifact

from .config import MokgrConfig
from .explain import explain
from .model import GraphContext, MoKGR, Outcome
from .profiles import ProfileIndex

# The weights that have a row for each directed relation, and one for the self-loop.
BY_RELATION = re.compile(
    r"start\.weight|layers\.\d+\.(relation|scale|mix|basis)|profiles\.(first|relation|own)"
)


class MokgrScorer:
    def __init__(
        self, model: MoKGR, graph: Graph, world: GraphContext, whole_pair: Callable[[], bool]
    ) -> None:
        """`whole_pair` tells whether training hid all edges between a query's two entities."""
        self.model, self.graph, self.whole_pair = model.eval(), graph, cache(whole_pair)
        fitting = world.memory / (graph.entities * (24 + 4 * model.config.width))
        self.batch_size = int(max(1, min(32 if graph.device.type == "cpu" else 1024, fitting)))
        with torch.no_grad():
            self.world = model.survey(world)

    @torch.no_grad()
    def reason(
        self, subject: Tensor, relation: Tensor, hidden: Tensor | None = None, trace: bool = False
    ) -> Outcome:
        """`hidden` holds a directed triple for each query."""
        if hidden is None:
            view = View.whole(self.graph, len(subject))
        else:
            view = View.without(self.graph, hidden, whole_pair=self.whole_pair())
        return self.model(self.world, view, subject, relation, trace)

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        return self.reason(subject, relation).scores

    def without(self, triples: Tensor) -> Tensor:
        return self.reason(triples[:, 0], triples[:, 1], triples).scores

    def embeddings(self) -> tuple[Tensor | None, Tensor]:
        """An entity has only its profile's features, and a relation one vector for each layer."""
        relations = torch.cat([layer.relation for layer in self.model.layers], 1)  # type: ignore[misc]
        census, features = self.world.census, self.world.features
        return None if census is None or features is None else features[census.profile_N], relations

    @torch.no_grad()
    def explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        triple = torch.tensor([[subject, relation, answers[0]]], device=self.graph.device)
        outcome = self.reason(triple[:, 0], triple[:, 1], triple if hide else None, trace=True)
        return explain(outcome, self.model.config, answers, count)


def hides_pairs(config: MokgrConfig, dataset: Dataset) -> bool:
    return config.hide == "pair" if config.hide else dataset.pairs_apart


def world_of(
    config: MokgrConfig, dataset: Dataset, runtime: Runtime, ppr: Artifact | None
) -> GraphContext:
    graph, subgraphs = dataset.graph, None
    if ppr:
        same = dataset.is_training_graph_of(ppr)
        subgraphs = Subgraphs.open(ppr, graph, runtime.kernels, same_graph=same)
    return GraphContext(
        ProfileIndex(graph) if config.profiles else None,
        subgraphs,
        runtime.memory(config.max_memory),
    )


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> MokgrScorer:
    config = MokgrConfig.of(artifact.config)
    weights, rows = read_tensors(artifact.path / WEIGHTS), relation_rows(artifact, dataset)
    model = MoKGR(config, dataset.relations, runtime.kernels)
    model.load_state_dict(
        {k: v[rows] if BY_RELATION.fullmatch(k) else v for k, v in weights.items()}
    )
    ppr = artifact.input("ppr") if "ppr" in artifact.inputs else None
    world = world_of(config, dataset, runtime, ppr)

    def whole_pair() -> bool:
        return hides_pairs(config, Dataset.load(artifact.input("data"), runtime.device))

    return MokgrScorer(model.to(runtime.device), dataset.graph, world, whole_pair)
