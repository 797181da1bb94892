"""Sections on how the models learnt, and on how they reason."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
import torch

from kgrctl.dataset import Dataset
from kgrctl.inference.answering import Model
from kgrctl.inference.answering.drawing import draw
from kgrctl.runtime import Runtime
from kgrctl.scoring import explains
from kgrctl.store.artifact import HISTORY

from . import charts
from .section import Section
from .study import Study

RULES, HEAT_ROWS, HEAT_COLUMNS, DRAWN = 25, 30, 20, 6


def _tables(study: Study, file: str) -> dict[str, pl.DataFrame]:
    having = (pair for pair in study.models.items() if file in pair[1].manifest["files"])
    return {name: pl.read_ipc(model.path / file) for name, model in having}


def learning(study: Study) -> Iterator[Section]:
    if not (histories := _tables(study, HISTORY)):
        return
    named = [h.select(pl.lit(name).alias("model"), pl.all()) for name, h in histories.items()]
    table = pl.concat(named, how="diagonal_relaxed")
    curves = table.select("model", "epoch", "seconds", "loss", "valid_mrr")
    note = "MRR on a sample of the validation triples. Each stage is timed from its own start."
    images = [charts.lines(curves, "seconds", "valid_mrr", "model")]
    yield Section("learning", "Learning curves", note, curves, images=images, folded=True)

    gated = [name for name in table.columns if name.startswith(("length_", "pruner_"))]
    if gated:
        shares = table.unpivot(gated, index=["model", "epoch"], value_name="share").drop_nulls()
        parts = pl.col("variable").str.splitn("_", 2).struct.rename_fields(["gate", "expert"])
        shares = shares.with_columns(parts).unnest("variable")
        images = [
            charts.lines(rows, "epoch", "share", "expert", f"{model}: {gate} experts")
            for (model, gate), rows in shares.group_by("model", "gate", maintain_order=True)
            if rows["share"].sum()
        ]
        note = "Each expert's share of its gate's weight, between one validation and the next."
        yield Section("experts", "Expert selection", note, shares, images=images, folded=True)


def rules(study: Study) -> Iterator[Section]:
    for name, table in _tables(study, "rules.arrow").items():
        note = (
            "A rule predicts its head relation along the relations of its body; ^-1 is an inverse. "
            "Of the answers that it suggested when it was mined (support), so many were right "
            "(positives)."
        )
        shown = table.head(RULES).with_columns(pl.col("body").list.join(" → "))
        yield Section(
            f"rules-{_slug(name)}", f"Top rules of {name}", note, table.head(10_000), shown
        )


def paths(study: Study, count: int) -> Iterator[Section]:
    """Explain the top answers to held-out queries, taking the relations in turn."""
    dataset = Dataset.load(study.data.artifact, torch.device("cpu"))
    # An inductive test has entities of its own, which cannot be asked about by name.
    held_out = dataset.named(dataset.valid if study.unseen else getattr(dataset, study.split))
    queries = held_out.select("head", "relation").unique(maintain_order=True)
    queries = queries.sample(fraction=1, shuffle=True, seed=0).with_columns(
        size=pl.len().over("relation"), turn=pl.int_range(pl.len()).over("relation")
    )
    queries = queries.sort("turn", "size", "relation", descending=[False, True, False])
    queries = queries.join(
        queries.head(HEAT_ROWS), on="relation", how="semi", maintain_order="left"
    )
    queries = queries.head(count)
    for name, artifact in study.models.items() if count else ():
        model = Model(artifact, study.data, "train", Runtime.choose(study.gpus), name)
        if not explains(model.engine.scorer):
            continue
        found = model.answer(queries, 1, None, False, explain=True, paths=5, likelihoods=False)
        if len(found := found.filter(pl.col("paths").list.len() > 0)):
            yield _heatmap(study, name, found)
            yield _drawings(model, name, found)


def _heatmap(study: Study, name: str, found: pl.DataFrame) -> Section:
    steps = found.select(asked="relation", paths="paths").explode("paths").unnest("paths")
    steps = steps.explode("triples").select("asked", "weight", on=pl.col("triples").list.get(1))
    steps = steps.with_columns(study.readable(pl.col("asked", "on")))
    table = steps.group_by("asked", "on").agg(pl.col("weight").sum())
    share = pl.col("weight") / pl.col("weight").sum().over("asked")
    table = table.select("asked", "on", share=share.fill_nan(0)).sort("asked", "on")
    totals = table.group_by("on").agg(pl.col("share").sum())
    columns = totals.sort("share", "on", descending=[True, False])["on"].head(HEAT_COLUMNS)
    cells = {on: pl.col("share").filter(pl.col("on") == on).sum() for on in columns}
    shown = table.group_by(pl.col("asked").alias(""), maintain_order=True).agg(
        value.alias(f" {on}") for on, value in cells.items()
    )
    note = (
        "For each query relation (rows), the share of path weight on each relation (columns), "
        f"over the top answers to {len(found)} queries. The commonest of both are shown."
    )
    return Section(
        f"heatmap-{_slug(name)}", f"Relations that {name} uses", note, table, shown, heat=True
    )


def _drawings(model: Model, name: str, found: pl.DataFrame) -> Section:
    rows = found.head(DRAWN).with_columns(pl.col("paths").list.head(3)).to_dicts()
    note = "The top answers to held-out queries, right or wrong, each with its strongest paths."
    if not rows[0]["carried_score"]:
        note += " The paths are supporting evidence; they did not produce the scores."
    return Section(f"paths-{_slug(name)}", f"Paths of {name}", note, images=[draw(model, rows)])


def _slug(name: str) -> str:
    return name.replace("/", "+")
