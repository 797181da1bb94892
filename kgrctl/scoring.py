"""The one interface to a trained model, and the storage of its weights."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeGuard, runtime_checkable

import polars as pl
import torch
from torch import Tensor

from .calibration import Curve
from .dataset import Dataset
from .errors import TooLarge, UserError
from .runtime import Runtime
from .stage import call, find_stage, graphs_of
from .store import Artifact
from .store.arrays import read_arrays, write_arrays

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


class Explanation(NamedTuple):
    trails: list[list[Trail]]  # for each answer, strongest first
    carried_score: bool  # false if the paths only support an answer that was found otherwise
    choices: dict[str, Any]  # whatever else the model decided for this query, as JSON


class Explainer(Protocol):
    """What a scorer may offer besides scores."""

    def explain(self, subject: int, relation: int, answers: list[int], count: int) -> Explanation:
        """At most `count` paths for each answer."""


def explains(scorer: object) -> TypeGuard[Explainer]:
    """A scorer may set `explain` to None, if it turns out to have nothing to say."""
    return getattr(scorer, "explain", None) is not None


@runtime_checkable
class Embedder(Protocol):
    """A scorer that has vectors to export."""

    def embeddings(self) -> tuple[Tensor | None, Tensor]:
        """A row for each entity, if it has any; and one for each relation, then each inverse."""


def load_scorer(model: Artifact, dataset: Dataset, runtime: Runtime) -> Scorer:
    stage = find_stage(model.stage)
    if dataset.prefix and graphs_of(model) != "same relations":
        raise UserError(
            f"A model from {model.stage} has entity embeddings, so it cannot score the unseen "
            "entities of an inductive test. Use MoKGR, or --split valid."
        )
    loader = stage.scorer
    assert loader, f"the stage {model.stage} makes models, so it must name their scorer"
    return call(loader, model, dataset, runtime)


def score(scorer: Callable[[Tensor, Tensor], Tensor], subject: Tensor, relation: Tensor) -> Tensor:
    """Call the scorer, in halves if the batch does not fit."""
    try:
        return scorer(subject, relation)
    except (TooLarge, torch.OutOfMemoryError):
        if len(subject) == 1:
            raise TooLarge from None
    halves = zip(subject.tensor_split(2), relation.tensor_split(2), strict=True)
    return torch.cat([score(scorer, *half) for half in halves])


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
    return Curve(**{k: v.tolist() for k, v in read_arrays(model.path / CALIBRATION).items()})


def write_curve(folder: Path, curve: Curve) -> None:
    write_arrays(folder / CALIBRATION, curve._asdict())


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_arrays(path, {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})


def read_tensors(path: Path) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in read_arrays(path).items()}
