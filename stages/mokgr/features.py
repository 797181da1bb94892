"""What the propagation asks of an entity encoder, for one batch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from kgrctl.graph.adjacency import Graph
from kgrctl.graph.padding import dealt
from kgrctl.kernels import Nodes, View


class Encoded(NamedTuple):
    """A row of features for each of some nodes."""

    row: Tensor
    features: Tensor | None = None  # or None, if the table was made before the search began


class Features(ABC):
    """A query that hides edges has two more profiles: its subject's and its answer's, less those
    edges. They are the first rows of any table of features."""

    view: View[Graph]
    background: Tensor | None  # [B, U]: the prior of every profile, unless they are sampled
    of_ends: Tensor  # [2B]: that of the two more

    @abstractmethod
    def encode(self, nodes: Nodes, earlier: Encoded | None = None) -> Encoded:
        """The nodes' rows. Any new features follow the earlier ones, whose rows stay valid."""

    @abstractmethod
    def table(self, depth: int, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """The nodes' features as a layer takes them: a table, and each node's row in it."""

    @abstractmethod
    def prior(self, query: Tensor, entity: Tensor, encoded: Encoded) -> Tensor:
        """Each entity's score for its query, before any message."""

    @abstractmethod
    def prior_of_sample(self, entity: Tensor) -> Tensor:
        """[B, S]: the same for entities that all queries share."""

    def rows_with_ends(self, nodes: Nodes, row: Tensor) -> Tensor:
        for end in () if self.view.is_whole else (1, 0):
            own = nodes.entity == self.view.hidden[:, end].take(nodes.query)
            row = torch.where(own, 2 * nodes.query + end, row)
        return row

    def prior_with_ends(self, prior: Tensor, row: Tensor) -> Tensor:
        if self.view.is_whole:
            return prior
        ends = len(self.of_ends)
        return prior.where(row >= ends, self.of_ends.index_select(0, dealt(row, ends)))
