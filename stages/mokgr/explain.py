"""The paths that carried a query's messages to an answer.

An edge's *flow* is its share of the attention arriving at its target in that layer. A node keeps
its state for free, so waiting costs nothing. A path's weight is the product of its flows, times
the weight of the length expert that read it. Paths are found best first, from the answer back.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgrctl.kernels import Nodes
from kgrctl.scoring import Explanation, Trail

from .config import MokgrConfig
from .layer import LayerPass
from .listing import Outcome

BRANCHES = 8  # edges followed back from a node
EFFORT = 400  # partial paths examined for each answer


@dataclass
class Flows:
    """One layer's edges, grouped by target row. Rows are numbered alike in all layers."""

    ptr: NDArray
    source: NDArray
    relation: NDArray
    flow: NDArray
    reach: NDArray  # for each edge: the best weight of any path from the subject through it
    best: NDArray  # the same for each target

    @classmethod
    def of(cls, work: LayerPass, targets: Nodes, number: Tensor, before: NDArray) -> Flows:
        edges = work.frontier.edges
        x, relation, y = work.kernels.links(edges, work.sources, edges.numbered(targets, number))
        alpha = work.kernels.attend(work.sent, torch.zeros_like(x), x, relation).double() + 1e-12
        moves = relation != edges.graph.loop
        arriving = alpha.new_zeros(len(targets)).index_add_(0, y, alpha)
        flow = torch.where(moves, alpha / arriving[y], 1)
        source, kinds, target, flows = (t.cpu().numpy() for t in (x, relation, y, flow))
        order = np.argsort(target, kind="stable")
        ptr = np.searchsorted(target[order], np.arange(len(targets) + 1))
        reach = (before[source] * flows)[order]
        return cls(
            ptr,
            source[order],
            kinds[order],
            flows[order],
            reach,
            np.maximum.reduceat(reach, ptr[:-1]),
        )

    def strongest(self, row: int) -> list[int]:
        start = self.ptr[row]
        edges = start + np.argsort(-self.reach[start : self.ptr[row + 1]])[:BRANCHES]
        return edges[self.reach[edges] > 0].tolist()


def explain(outcome: Outcome, config: MokgrConfig, answers: list[int], count: int) -> Explanation:
    """`outcome` traces a single query."""
    layers: list[Flows] = []
    for work, nodes, number in outcome.passes:
        before = layers[-1].best if layers else np.eye(1, len(work.sources))[0]  # the subject alone
        layers.append(Flows.of(work, nodes, number, before))
    entity, loop = nodes.entity.tolist(), work.frontier.edges.graph.loop
    gates = zip(config.lengths, outcome.lengths.weights[0].tolist(), strict=True)
    ran = {length: weight for length, weight in gates if weight and length <= len(layers)}
    lengths = {length: weight / sum(ran.values()) for length, weight in ran.items()}
    row = {e: i for i, e in enumerate(entity)}
    trails = [
        _search(layers, lengths, row[a], entity, loop, count) if a in row else [] for a in answers
    ]
    pruners = {
        str(length): {
            name: w for name, w in zip(config.pruner_names, weights[0].tolist(), strict=True) if w
        }
        for length, weights in outcome.pruning.items()
    }
    return Explanation(
        trails, True, {"lengths": {str(k): v for k, v in lengths.items()}, "pruners": pruners}
    )


def _search(
    layers: list[Flows],
    lengths: dict[int, float],
    end: int,
    entity: list[int],
    loop: int,
    count: int,
) -> list[Trail]:
    """A* search: `Flows.best` tells exactly what the rest of a path can give."""
    heap: list[tuple[float, int, int, float, tuple[tuple[int, int, int], ...]]] = [
        (-weight * layers[length - 1].best[end], length, end, weight, ())
        for length, weight in lengths.items()
        if end < len(layers[length - 1].best)
    ]
    heapq.heapify(heap)
    found: list[Trail] = []
    seen: set[object] = set()
    while heap and len(found) < count and len(seen) < EFFORT:
        _, depth, row, weight, steps = heapq.heappop(heap)
        key = (depth if row else 0, steps)
        if key in seen:
            continue
        seen.add(key)
        if row == 0:  # the subject
            found += [Trail(list(steps), weight)] if steps else []
            continue
        flows, visited = layers[depth - 1], {entity[end], *(step[0] for step in steps)}
        for edge in flows.strongest(row):
            source, relation = int(flows.source[edge]), int(flows.relation[edge])
            if relation == loop or entity[source] not in visited:
                longer = (
                    steps if relation == loop else ((entity[source], relation, entity[row]), *steps)
                )
                item = (
                    -weight * flows.reach[edge],
                    depth - 1,
                    source,
                    weight * float(flows.flow[edge]),
                    longer,
                )
                heapq.heappush(heap, item)
    return found
