"""The one interface to a trained model, and the storage of its weights."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeGuard, runtime_checkable

import torch
from torch import Tensor

from ..errors import UserError
from ..graph.dataset import Dataset
from ..pipeline.stage import call, find_stage, graphs_of, is_portable
from ..runtime import Runtime
from ..store import Artifact
from ..store.arrays import read_arrays, write_arrays
from .batches import BatchScorer, scores_of
from .calibration import Curve
from .card import Card
from .counting import backed
from .scores import Scores

WEIGHTS, CALIBRATION = "weights.h5", "calibration.h5"


class Scorer(Protocol):
    """Scores every entity as the answer to each (subject, directed relation) query.

    One that reaches only a part of a large graph should subclass `BatchScorer` instead.
    """

    batch_size: int  # the number of queries that it handles best

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        """A fresh [B, N] tensor; higher is better. No row depends on the other queries."""


class Trail(NamedTuple):
    """A path from a query's subject to an answer."""

    # Directed triples, in walking order. A negative relation is a link, as from `link_step`.
    steps: list[tuple[int, int, int]]
    weight: float
    notes: Mapping[str, float | str] = {}  # those that its stage declares as `path_notes`


def as_shares(trails: list[Trail], total: float = 1.0) -> list[Trail]:
    """The same paths, with weights that sum to `total`."""
    whole = sum(trail.weight for trail in trails) or 1.0
    return [trail._replace(weight=total * trail.weight / whole) for trail in trails]


class Explanation(NamedTuple):
    trails: list[list[Trail]]  # for each answer, strongest first
    carried_score: bool  # false if the paths only support an answer that was found otherwise
    choices: dict[str, Any]  # whatever else the model decided for this query, as JSON


class Explainer(Protocol):
    """What a scorer may offer besides scores."""

    def explain(self, subject: int, relation: int, answers: list[int], count: int) -> Explanation:
        """At most `count` paths for each answer."""


class Hider(Protocol):
    """A scorer that can hide stored facts from itself, to judge them by the rest of the graph.

    Its `explain` also takes `hide=True`, with one answer, to hide that fact in the same way.
    """

    def without(self, triples: Tensor) -> Tensor:
        """Scores for each directed triple's query, on the graph less that triple."""


def explains(scorer: object) -> TypeGuard[Explainer]:
    """A scorer may set `explain` to None, if it turns out to have nothing to say."""
    return getattr(scorer, "explain", None) is not None


@runtime_checkable
class Embedder(Protocol):
    """A scorer that has vectors to export."""

    def embeddings(self) -> tuple[Tensor | None, Tensor]:
        """A row for each entity, if it has any; and one for each relation, then each inverse."""


def load_scorer(
    model: Artifact, dataset: Dataset, runtime: Runtime, unaided: bool = False
) -> Scorer:
    """The model as it answers. It is a `Hider`, and is backed by counting if training chose so."""
    scorer = load_own_scorer(model, dataset, runtime)
    if not hasattr(scorer, "without"):
        scorer = _Reloading(scorer, model, dataset, runtime)
    return scorer if unaided else backed(scorer, dataset, model.results)


def load_own_scorer(model: Artifact, dataset: Dataset, runtime: Runtime) -> Scorer:
    """The scorer that the model's stage names, with nothing added."""
    stage = find_stage(model.stage)
    if dataset.prefix and not is_portable(model):
        raise UserError(
            f"A model from {model.stage} has entity embeddings, so it cannot score the unseen "
            "entities of an inductive test. Use a model without them, or --split valid."
        )
    loader = stage.scorer
    assert loader, f"the stage {model.stage} makes models, so it must name their scorer"
    return call(loader, model, dataset, runtime)


class _Reloading(BatchScorer):
    """Hides a fact from a scorer that cannot, by loading it on the graph without that fact."""

    def __init__(self, scorer: Scorer, model: Artifact, dataset: Dataset, runtime: Runtime) -> None:
        self.scorer, self.model, self.dataset, self.runtime = scorer, model, dataset, runtime
        self.batch_size = scorer.batch_size
        self.explain = self._explain if explains(scorer) else None

    def scores(self, rows: Tensor) -> Scores:
        if rows.shape[1] == 2:
            return scores_of(self.scorer, rows)
        return Scores(torch.cat([self._lacking(row)(row[:1], row[1:2]) for row in rows]))

    def _explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        triple = self.dataset.train.new_tensor([subject, relation, answers[0]])
        scorer: Any = self._lacking(triple) if hide else self.scorer
        return scorer.explain(subject, relation, answers, count)

    def _lacking(self, triple: Tensor) -> Scorer:
        if graphs_of(self.model) == "own":
            return self.scorer
        return load_own_scorer(self.model, self.dataset.without(triple), self.runtime)


def relation_rows(model: Artifact, dataset: Dataset) -> list[int]:
    """`Card.rows`, for a stored model."""
    return Card.read(model).rows(dataset)


def read_curve(model: Artifact) -> Curve:
    arrays = read_arrays(model.path / CALIBRATION)
    knots = arrays.pop("odds").tolist(), arrays.pop("probability").tolist()
    return Curve(*knots, {k.removeprefix("likelihood/"): v for k, v in arrays.items()} or None)


def write_curve(folder: Path, curve: Curve) -> None:
    further = {f"likelihood/{name}": array for name, array in (curve.likelihood or {}).items()}
    write_arrays(
        folder / CALIBRATION, {"odds": curve.odds, "probability": curve.probability, **further}
    )


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_arrays(path, {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})


def read_tensors(path: Path) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in read_arrays(path).items()}
