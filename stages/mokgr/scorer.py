"""A MoKGR model that is bound to a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from kgrctl.inference.batches import batch_size_for
from kgrctl.kernels import View
from kgrctl.scoring import BatchScorer, Explanation, Scores, with_background

from .context import GraphContext
from .explain import explain
from .listing import Outcome
from .memory import fixed_bytes

if TYPE_CHECKING:
    from .model import MoKGR

# Queries at most: on a graph with many edges and with few, and within an edge budget.
BATCH, FEW_EDGES = {"cpu": (32, 64), "cuda": (1024, 1024)}, 2**18
BUDGETED_BATCH = {"cpu": 64, "cuda": 512}


class MokgrScorer(BatchScorer):
    def __init__(self, model: MoKGR, context: GraphContext) -> None:
        self.model, config, graph = model.eval(), model.config, context.graph
        with torch.no_grad():
            self.context = model.with_encodings(context)
        edges = len(graph.target) - graph.entities
        weighed = min(graph.entities, edges, config.edge_budget or 2**17)
        each = fixed_bytes(config, self.context, training=False) + weighed * 4 * config.width
        most = BATCH[graph.device.type][edges <= FEW_EDGES]
        most = BUDGETED_BATCH[graph.device.type] if config.edge_budget else most
        most = int(min(most, context.memory / each))
        self.batch_size = batch_size_for(len(context.classes), most, graph.device)

    @torch.no_grad()
    def reason(self, rows: Tensor, trace: bool = False) -> Outcome:
        """Each row is a query; or a directed triple, which is then hidden from its query."""
        view = View.of(self.context.graph, rows, whole_pair=bool(self.model.card.hides_pairs))
        return self.model(self.context, view, *rows.T[:2].contiguous(), trace)

    def scores(self, rows: Tensor) -> Scores:
        found = self.reason(rows)
        return with_background(self.context.classes, found.background, found.entity, found.scores)

    def embeddings(self) -> tuple[Tensor | None, Tensor]:
        """An entity has only its profile's features, and a relation one vector for each layer."""
        relations = torch.cat([layer.relations.shift for layer in self.model.layers], 1)  # type: ignore[misc, union-attr]
        encodings = self.context.encodings
        return encodings and encodings.features[self.context.classes.of_entity], relations

    @torch.no_grad()
    def explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        row = self.context.graph.ptr.new_tensor([[subject, relation, *answers[:hide]]])
        return explain(self.reason(row, trace=True), self.model.config, answers, count)
