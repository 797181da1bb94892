"""Estimate a batch's bytes before they are allocated, since a CPU gives no warning."""

from __future__ import annotations

from torch import Tensor

from kgrctl.errors import TooLarge
from kgrctl.graph.padding import padded
from kgrctl.kernels import Kernels, Nodes

from .config import MokgrConfig
from .context import GraphContext

CELL = 28  # of a table with a column for each entity or profile, with its working copies
LINK = {"cpu": 16, "cuda": 200}  # an edge that `Kernels.reach` follows; a GPU sorts them


class BatchMemory:
    def __init__(
        self,
        config: MokgrConfig,
        kernels: Kernels,
        context: GraphContext,
        queries: int,
        training: bool,
    ) -> None:
        self.kernels, self.graph, self.training = kernels, context.graph, training
        self.copies = 1 + config.binary_gate  # that gate scales a copy of the states
        self.backward = 3 if context.graph.ptr.is_cuda else 1  # a GPU writes out its factors
        self.row = 8 * config.width + 80  # two states, and indices
        if context.profiles and not context.encodings:
            self.row += config.width * (24 if config.light_profiles else 100)
        self.left = context.memory - queries * fixed_bytes(config, context, training)
        self.need(0)

    def need(self, rows: int, more: int = 0) -> None:
        if 1.5 * rows * self.row + more > self.left:
            raise TooLarge

    def keep(self, rows: int) -> None:
        """Rows that stay until the backward pass."""
        if self.training:
            self.left -= rows * self.row * self.copies
            self.need(self.backward * rows)

    def follow(self, nodes: Nodes, budget: int) -> None:
        """The edges that leave the nodes, if they are to be listed. A budget of 0 is all."""
        edges = nodes.queries * min(budget, len(self.graph.target))
        if not edges and self.graph.entities > self.kernels.walks_up_to and not padded():
            edges = int(_degrees(self.graph.ptr, nodes.entity).sum())
        self.need(0, edges * LINK[self.graph.device.type])
        self.left -= 8 * edges * self.training


def fixed_bytes(config: MokgrConfig, context: GraphContext, training: bool) -> int:
    """What a query costs whatever it reaches: its scores, and its tables of relations."""
    graph, per_query = context.graph, config.query_rank and config.message == "affine"
    columns = len(context.classes) if context.encodings else 1
    if graph.entities <= Kernels.walks_up_to:
        columns = graph.entities
    relation = 8 * config.attention_width + 16 * config.width * bool(per_query)
    return CELL * columns + relation * (graph.loop + 1) * (config.max_length if training else 2)


def _degrees(ptr: Tensor, entity: Tensor) -> Tensor:
    return ptr.take(entity + 1) - ptr.take(entity)
