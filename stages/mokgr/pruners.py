"""The pruning experts (6). Register another under the entry-point group `kgrctl.pruners`.

An expert is a function from `Candidates` to a merit for each row. It keeps each query's best rows.
"""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Nodes


class Candidates(NamedTuple):
    """The nodes that a layer has newly reached, and what it would make of them."""

    graph: Graph
    nodes: Nodes  # each row's `query` and `entity`
    states: Tensor  # [M, D]
    score: Tensor  # this layer's score, with the entity's prior
    attention: Tensor  # the largest on an incoming edge
    cosine: Tensor  # between the state and the query relation's embedding


def score(candidates: Candidates) -> Tensor:
    return candidates.score


def attention(candidates: Candidates) -> Tensor:
    return candidates.attention


def semantic(candidates: Candidates) -> Tensor:
    return candidates.cosine
