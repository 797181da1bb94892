"""A weighted sum of its parts' scores."""

from __future__ import annotations

from itertools import chain, compress, islice, zip_longest
from typing import Any

from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.inference.batches import scores_of
from kgrctl.inference.scores import weighted_sum
from kgrctl.runtime import Runtime
from kgrctl.scoring import (
    WEIGHTS,
    BatchScorer,
    Explanation,
    Scorer,
    Scores,
    Trail,
    as_shares,
    explains,
    load_scorer,
    read_tensors,
    relation_rows,
)
from kgrctl.store import Artifact

FLOOR_GAP = 3.0  # how far a part's lowest score may lie below its next


class Blend(BatchScorer):
    def __init__(self, parts: dict[str, Scorer], weights_RP: Tensor) -> None:
        self.parts, self.weights = parts, weights_RP
        self.batch_size = min(part.batch_size for part in parts.values())
        self.explain = self._explain if any(map(explains, parts.values())) else None

    def scores(self, rows: Tensor) -> Scores:
        used = self.weights.any(0)
        parts = compress(self.parts.values(), used.tolist())
        opinions = [opinion(scores_of(part, rows)) for part in parts]
        return weighted_sum(opinions, self.weights[rows[:, 1]].T[used].unbind())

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
    marked = (
        [t._replace(notes={"part": name, **t.notes}) for t in own] for name, own in trails.items()
    )
    distinct: dict[object, Trail] = {}
    for trail in filter(None, chain(*zip_longest(*marked))):
        distinct.setdefault(tuple(trail.steps), trail)
    return list(islice(distinct.values(), count))


def opinion(scores: Scores) -> Scores:
    """A part's scores, in the same order. A far lower score for "not reached" would be a veto."""
    return scores.with_floor(FLOOR_GAP) if scores.is_finite() else scores


def load_parts(models: list[Artifact], dataset: Dataset, runtime: Runtime) -> dict[str, Scorer]:
    return {f"{m.stage} {m.id}": load_scorer(m, dataset, runtime, unaided=True) for m in models}


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> Blend:
    models = [artifact.input(role) for role in artifact.inputs if role != "data"]
    weights = read_tensors(artifact.path / WEIGHTS)["weights"]
    rows = relation_rows(artifact, dataset)[:-1]
    return Blend(load_parts(models, dataset, runtime), weights[rows].to(runtime.device))
