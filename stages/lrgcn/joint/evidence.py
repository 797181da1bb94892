"""What the mined paths give the two auxiliary losses, indexed by directed training triple."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.dataset import Dataset

from ..predictor.losses import Questions
from ..ragged import Lists
from ..walker.mined import Mined
from ..walker.paths import first_of_each, group_rows


class VirtualFacts:
    """(s, r_1 ... r_i, e) for each proper prefix of two or more steps, and each such whole
    positive path. Those that share s, the query relation and the sequence are one question."""

    def __init__(self, mined: Mined, triples: Tensor) -> None:
        paths = mined.paths
        positive = paths.end == triples[paths.query, 2]
        place = torch.arange(paths.relations.shape[1], device=triples.device)
        usable = (place >= 1) & (place + 1 < (paths.length + positive)[:, None])
        path, last = usable.nonzero(as_tuple=True)
        owner, end = paths.query[path], paths.entities[path, last + 1]
        body = paths.relations[path].where(place <= last[:, None], -1)
        question = group_rows(*triples[owner, :2].T, *body.T)
        fact = group_rows(question, end)
        first = first_of_each(fact)
        self.subject, self.asked = triples[owner[first], :2].T
        self.body, self.end = body[first], end[first]
        self.questions = Questions(question[first], self.end)
        own = first_of_each(group_rows(owner, fact))
        self.fact = fact[own]  # the entries of `lists`
        self.lists = Lists(torch.bincount(owner[own], minlength=len(triples)))


class Groundings:
    """Each triple's paths: where they end, their rules, and the training facts they follow."""

    def __init__(self, mined: Mined, dataset: Dataset, triples: Tensor) -> None:
        paths = mined.paths
        self.lists = Lists(torch.bincount(paths.query, minlength=len(triples)))
        self.rule, self.end, self.probability = mined.rule, paths.end, paths.log_p.exp()
        self.negative = self.end != triples[paths.query, 2]

        def pack(subject: Tensor, relation: Tensor, target: Tensor) -> Tensor:
            return (subject * 2 * dataset.relations + relation) * dataset.entities + target

        keys, order = pack(*triples.T).sort()
        steps = pack(paths.entities[:, :-1], paths.relations, paths.entities[:, 1:])
        self.edges = order[torch.searchsorted(keys, steps)].where(paths.relations >= 0, -1)
