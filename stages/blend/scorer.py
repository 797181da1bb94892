"""A weighted sum of its parts' scores."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, islice, zip_longest
from typing import Any

import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.scoring import (
    WEIGHTS,
    Explanation,
    Scorer,
    Trail,
    as_shares,
    explains,
    load_scorer,
    read_tensors,
    relation_rows,
    score,
    score_without,
)
from kgrctl.store import Artifact

FLOOR_GAP = 3.0  # how far a part's lowest score may lie below its next


class Blend:
    def __init__(self, parts: dict[str, Scorer], weights_RP: Tensor) -> None:
        self.parts, self.weights = parts, weights_RP
        self.batch_size = min(part.batch_size for part in parts.values())
        self.explain = self._explain if any(map(explains, parts.values())) else None

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        return self._mix(relation, lambda part: score(part, subject, relation))

    def without(self, triples: Tensor) -> Tensor:
        return self._mix(triples[:, 1], lambda part: score_without(part, triples))

    def _mix(self, relation: Tensor, scores_of: Callable[[Scorer], Tensor]) -> Tensor:
        weighted = zip(self.parts.values(), self.weights[relation].T, self.weights.T, strict=True)
        terms = (
            opinion(scores_of(part)).mul_(weight[:, None])
            for part, weight, anywhere in weighted
            if anywhere.any()
        )
        total = next(terms)
        for term in terms:
            total += term
        return total

    def _explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        """The parts' paths in turn, from the part with the largest weight on."""
        shares = (self.weights[relation] / self.weights[relation].sum()).tolist()
        weights = dict(sorted(zip(self.parts, shares, strict=True), key=lambda pair: -pair[1]))
        parts: dict[str, Any] = {
            name: part for name in weights if explains(part := self.parts[name])
        }
        found = {
            k: part.explain(subject, relation, answers, count, hide=hide)
            for k, part in parts.items()
        }
        trails = [
            _in_turn({k: as_shares(each.trails[i], weights[k]) for k, each in found.items()}, count)
            for i in range(len(answers))
        ]
        carried = any(each.carried_score and weights[name] for name, each in found.items())
        choices = {name: each.choices for name, each in found.items()}
        return Explanation(trails, carried, {"weights": weights, **choices})


def _in_turn(trails: dict[str, list[Trail]], count: int) -> list[Trail]:
    marked = ([t._replace(part=t.part or name) for t in own] for name, own in trails.items())
    distinct: dict[object, Trail] = {}
    for trail in filter(None, chain(*zip_longest(*marked))):
        distinct.setdefault(tuple(trail.steps), trail)
    return list(islice(distinct.values(), count))


def opinion(scores: Tensor) -> Tensor:
    """A part's scores, in the same order. A far lower score for "not reached" would be a veto."""
    above = scores.where(scores > scores.amin(1, keepdim=True), torch.inf).amin(1, keepdim=True)
    return scores.maximum((above - FLOOR_GAP).nan_to_num(posinf=-torch.inf))


def load_parts(models: list[Artifact], dataset: Dataset, runtime: Runtime) -> dict[str, Scorer]:
    return {f"{m.stage} {m.id}": load_scorer(m, dataset, runtime, unaided=True) for m in models}


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> Blend:
    models = [artifact.input(role) for role in artifact.inputs if role != "data"]
    weights = read_tensors(artifact.path / WEIGHTS)["weights"]
    rows = relation_rows(artifact, dataset)[:-1]
    return Blend(load_parts(models, dataset, runtime), weights[rows].to(runtime.device))
