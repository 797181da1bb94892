"""A scorer's paths as columns of a frame."""

from __future__ import annotations

import json
from typing import Any

import polars as pl
import torch
from torch import Tensor

from ...graph.dataset import Dataset
from ...pipeline.stage import working_stages
from ...text.links import stated
from ..scoring import Trail, as_shares

WEIGHED = 10  # a path's weight is its share among at least so many of its answer's strongest


def explain(scorer: Any, dataset: Dataset, directed: Tensor, count: int) -> dict[str, pl.Series]:
    """Columns for triples whose equal queries stand together. The scorer is from `load_scorer`."""
    trails: list[list[Trail]] = []
    carried, choices = [], []
    # Each known fact hides its own edge, and so is a query of its own.
    known = dataset.train_answers.contains(*directed.to(dataset.device).T).cpu()
    alone = known * torch.arange(1, len(known) + 1)
    keys = torch.cat([directed[:, :2], alone[:, None]], 1)
    queries, sizes = torch.unique_consecutive(keys, dim=0, return_counts=True)
    groups = directed[:, 2].split(sizes.tolist())
    for (subject, relation, hide), answers in zip(queries.tolist(), groups, strict=False):
        found = scorer.explain(
            subject, relation, answers.tolist(), max(count, WEIGHED), hide=bool(hide)
        )
        trails += [as_shares(each)[:count] for each in found.trails]
        carried += [found.carried_score] * len(answers)
        choices += [json.dumps(found.choices)] * len(answers)
    steps = [step for each in trails for trail in each for step in trail.steps if step[1] >= 0]
    stored = dataset.as_stored(torch.tensor(steps, dtype=torch.int64).view(-1, 3))
    named = iter(dataset.named(stored).rows())
    # Every model's paths have the same fields, since a blend may hold any model.
    notes = {name: kind for stage in working_stages() for name, kind in stage.path_notes.items()}
    fields = {"triples": pl.List(pl.List(pl.String)), "facts": pl.List(pl.Boolean)}
    path, names = pl.Struct({**fields, "weight": pl.Float64, **notes}), dataset.entity_names["name"]

    def link(step: tuple[int, int, int]) -> list[str]:
        source, kind, target = stated(step)
        return [names[source], kind, names[target]]

    def describe(trail: Trail) -> dict[str, Any]:
        triples = [list(next(named)) if step[1] >= 0 else link(step) for step in trail.steps]
        found = {"triples": triples, "facts": [step[1] >= 0 for step in trail.steps]}
        return found | {"weight": trail.weight} | {k: trail.notes.get(k) for k in notes}

    return {
        "paths": pl.Series([list(map(describe, each)) for each in trails], dtype=pl.List(path)),
        "carried_score": pl.Series(carried, dtype=pl.Boolean),
        "choices": pl.Series(choices, dtype=pl.String),
    }
