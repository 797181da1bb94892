"""The one interface to a trained model, and the storage of its weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeGuard, cast, runtime_checkable

import polars as pl
import torch
from torch import Tensor

from ..errors import TooLarge, UserError
from ..graph.dataset import Dataset
from ..kernels.contention import share_cores
from ..pipeline.stage import call, find_stage, graphs_of
from ..runtime import Runtime
from ..store import Artifact
from ..store.arrays import read_arrays, write_arrays
from .calibration import Curve
from .counting import backed

WEIGHTS, CALIBRATION = "weights.h5", "calibration.h5"


class Scorer(Protocol):
    """Scores every entity as the answer to each (subject, directed relation) query."""

    batch_size: int  # the number of queries that it handles best

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        """A fresh [B, N] tensor; higher is better. No row depends on the other queries."""


class Trail(NamedTuple):
    """A path from a query's subject to an answer."""

    steps: list[tuple[int, int, int]]  # directed triples, in walking order
    weight: float
    rule_weight: float | None = None
    part: str | None = None  # in a blend, the model that found it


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
    if dataset.prefix and graphs_of(model) != "same relations":
        raise UserError(
            f"A model from {model.stage} has entity embeddings, so it cannot score the unseen "
            "entities of an inductive test. Use MoKGR, or --split valid."
        )
    loader = stage.scorer
    assert loader, f"the stage {model.stage} makes models, so it must name their scorer"
    return call(loader, model, dataset, runtime)


class _Reloading:
    """Hides a fact from a scorer that cannot, by loading it on the graph without that fact."""

    def __init__(self, scorer: Scorer, model: Artifact, dataset: Dataset, runtime: Runtime) -> None:
        self.scorer, self.model, self.dataset, self.runtime = scorer, model, dataset, runtime
        self.batch_size = scorer.batch_size
        self.explain = self._explain if explains(scorer) else None

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        return self.scorer(subject, relation)

    def without(self, triples: Tensor) -> Tensor:
        return torch.cat([self._lacking(triple)(triple[:1], triple[1:2]) for triple in triples])

    def _explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        triple = self.dataset.train.new_tensor([subject, relation, answers[0]])
        scorer: Any = self._lacking(triple) if hide else self.scorer
        return scorer.explain(subject, relation, answers, count)

    def _lacking(self, triple: Tensor) -> Scorer:
        if graphs_of(self.model) == "own":
            return self.scorer
        rest = self.dataset.train[~self.dataset.same_edge(triple)]
        return load_own_scorer(
            self.model, replace(self.dataset, train=rest, edited=True), self.runtime
        )


def score(scorer: Callable[..., Tensor], *columns: Tensor) -> Tensor:
    """Call the scorer on subjects and relations, in halves if the batch does not fit."""
    share_cores()
    try:
        return scorer(*columns)
    except (TooLarge, torch.OutOfMemoryError):
        if len(columns[0]) == 1:
            raise TooLarge from None
    halves = zip(*(column.tensor_split(2) for column in columns), strict=True)
    return torch.cat([score(scorer, *half) for half in halves])


def score_without(scorer: Scorer, triples: Tensor) -> Tensor:
    """`Hider.without`, for a scorer from `load_scorer`."""
    return score(cast(Hider, scorer).without, triples)


def finite(scores_BN: Tensor) -> bool:
    return bool(torch.stack(scores_BN.aminmax()).isfinite().all())


def relation_rows(model: Artifact, dataset: Dataset) -> list[int]:
    """The model's row for the graph's directed relations and its self-loop, by name."""
    known = pl.read_ipc(model.input("data").path / "relations.arrow")["name"].to_list()
    wanted = dataset.relation_names["name"].to_list()
    place = {name: row for row, name in enumerate(known)}
    if unknown := [name for name in wanted if name not in place]:
        raise UserError(
            f"The model does not know {len(unknown)} of this graph's relations, such as "
            f"{', '.join(map(repr, unknown[:3]))}. Train it on a graph that has them."
        )
    stored = [place[name] for name in wanted]
    return [*stored, *(row + len(known) for row in stored), 2 * len(known)]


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
