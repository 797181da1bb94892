"""Several evaluations as one: a mean and spread over models, and a paired comparison."""

from __future__ import annotations

from statistics import NormalDist

import polars as pl
import torch
from torch import Tensor

from kgrctl.config import Config
from kgrctl.errors import UserError
from kgrctl.ranking import RANKS, Ranks
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact

CONFIDENCE = 0.95


def summarise(job: Job[Config]) -> Values:
    ours, theirs = job.all("model"), job.all("against")
    tables = [pl.read_ipc(found.path / RANKS) for found in (*ours, *theirs)]
    triples = [table.select("head", "relation", "tail") for table in tables]
    if not all(other.equals(triples[0]) for other in triples):
        raise UserError(
            "These models cannot be ranked on the same triples: one was trained on some of them."
        )
    each = [Ranks.of(table).each() for table in tables]
    # [models, metrics, direction, triples]
    values = torch.stack([torch.stack(list(found.values())) for found in each]).unflatten(
        2, (2, -1)
    )

    def named(figures: Tensor) -> Values:
        return dict(zip(each[0], figures.tolist(), strict=True))

    def group(models: list[Artifact], rows: Tensor) -> Values:
        spread = {"spread": named(rows.mean((2, 3)).std(0))} if len(models) > 1 else {}
        listed = {model.inputs["model"]: model.results["mrr"] for model in models}
        return {**named(rows.mean((0, 2, 3))), **spread, "models": listed}

    mine, others = values[: len(ours)], values[len(ours) :]
    tail, head = mine.mean((0, 3)).T
    results = group(ours, mine) | {"tail": named(tail), "head": named(head)}
    if theirs:
        # A triple's two directions move together, so they count as one observation.
        gaps = mine.mean((0, 2)) - others.mean((0, 2))
        if gaps.shape[1] < 2:
            raise UserError("A comparison needs at least two held-out triples.")
        reach = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * (gaps.var(1) / gaps.shape[1]).sqrt()
        middle = gaps.mean(1)
        results |= {"against": group(theirs, others), "difference": named(middle)}
        results |= {"low": named(middle - reach), "high": named(middle + reach)}
        results |= {"confidence": CONFIDENCE}
    shared = "queries", "baseline", "baselines", "protocol"
    return results | {key: ours[0].results[key] for key in shared}
