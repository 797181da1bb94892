"""The softmax over all entities (7), from those that a query reached and the background."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.graph.adjacency import Answers, Graph, locate
from kgrctl.graph.profiles import Classes
from kgrctl.kernels import Kernels

from .context import GraphContext
from .listing import Outcome

# The background is exact while a query has at most so many profiles and known answers together.
EXACT = {"cpu": 2**14, "cuda": 2**17}
SAMPLE = {"cpu": 2**10, "cuda": 2**13}  # otherwise, so many entities stand for it
ABSENT = -1e9


def is_exact(context: GraphContext, filtered: bool, cost: int = 1) -> bool:
    """`cost` is that of a profile, if it is encoded anew for each relation that is asked."""
    graph = context.graph
    sizes = graph.run_start.diff().double()
    answers = float(sizes @ sizes) / len(graph.target) if filtered else 0  # of an average query
    return cost * len(context.classes) + answers <= EXACT[graph.device.type]


def cross_entropy(
    outcome: Outcome,
    triples: Tensor,
    context: GraphContext,
    kernels: Kernels,
    known: Answers | None,
    exact: bool = True,
    decoys: Tensor | None = None,
) -> Tensor:
    """The mean over the batch. A query's other `known` answers take no part."""
    graph, entity = context.graph, outcome.entity
    subject, relation, answer = triples.T
    is_answer, rival = entity == answer[:, None], entity < graph.entities
    rival &= ~(known.among(subject, relation, entity, kernels) if known else is_answer)
    if exact:
        background = outcome.background + _unlisted(context.classes, entity, rival, triples, known)
    else:
        sample, weight = _sample(graph)
        prior = outcome.features.prior_of_sample(sample) if outcome.features else 0
        taken = _listed(sample, entity)
        taken = taken | known.among(subject, relation, sample, kernels) if known else taken
        background = prior + weight.log().masked_fill(taken, ABSENT)
    logits = [outcome.scores.masked_fill(~(rival | is_answer), ABSENT), background]
    logits += [] if decoys is None else [decoys]
    return F.cross_entropy(torch.cat(logits, 1), is_answer.byte().argmax(1))


def _unlisted(
    classes: Classes, entity: Tensor, rival: Tensor, triples: Tensor, known: Answers | None
) -> Tensor:
    """[B, classes]: the log of how many members are neither listed nor left out as answers."""
    counts = classes.sizes.float().repeat(len(entity), 1)
    counts.scatter_add_(1, classes.of_entity.take(entity * rival), -rival.float())
    query, answer = torch.arange(len(entity), device=entity.device), triples[:, 2]
    if known:
        query, answer = known.lookup(triples[:, 0], triples[:, 1])
    cells = classes.of_entity.take(answer.clamp(min=0)).add_(query, alpha=len(classes))
    counts.view(-1).index_add_(0, cells, -(answer >= 0).float())
    return counts.clamp(min=1).log_().masked_fill_(counts < 1, ABSENT)


def _sample(graph: Graph) -> tuple[Tensor, Tensor]:
    """Ascending entities, drawn in proportion to their edges, and how many each stands for."""
    size = SAMPLE[graph.device.type]
    step, shift = (
        len(graph.target) / size,
        torch.rand(size, dtype=torch.float64, device=graph.device),
    )
    edge = ((torch.arange(size, device=graph.device) + shift) * step).long()
    entity = (torch.searchsorted(graph.ptr, edge, right=True) - 1).clamp_(max=graph.entities - 1)
    return entity, step / (graph.ptr.take(entity + 1) - graph.ptr.take(entity))


def _listed(sample: Tensor, entity: Tensor) -> Tensor:
    """[B, S]: whether each query lists each sampled entity."""
    place, found = locate(sample, entity)
    marks = found.new_zeros(len(entity), len(sample) + 1)
    marks.scatter_(1, place.where(found, len(sample)), True)
    return marks.index_select(1, torch.searchsorted(sample, sample))  # a hub is drawn several times
