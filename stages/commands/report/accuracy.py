"""Sections on how well the models rank, and on which triples."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kgrctl.cli.output import METRICS
from kgrctl.config import read_toml
from kgrctl.graph.distances import LABELS
from kgrctl.pipeline.models import models_of
from kgrctl.pipeline.references import Data
from kgrctl.ranking import RELIABILITY

from . import charts
from .section import Section
from .study import Study

DEGREES = (0, 1, 2, 4, 8, 16, 64, 256)  # the largest of each band


def metrics(study: Study) -> Iterator[Section]:
    rows = [
        {"system": name, "source": "measured"} | {key: found.results[key] for key in METRICS}
        for name, found in study.evaluations.items()
    ]
    first = next(iter(study.evaluations.values())).results
    for name, system in ("counting", "counting each relation's answers"), ("rules", "mined rules"):
        rows.append({"system": system, "source": "measured"} | first["baselines"][name])
    note = f"Filtered ranks of {first['queries']:,} directed triples, against all entities."
    if study.split == "test":
        quoted = read_toml(Path(__file__).with_name("published.toml"))
        for paper in quoted.values():
            for system, figures in paper.get(study.data.artifact.results["benchmark"], {}).items():
                rows.append({"system": system, "source": paper["source"]})
                rows[-1] |= dict(zip(("mrr", "hits1", "hits10"), figures, strict=False))
    yield Section("metrics", "Metrics", note, pl.DataFrame(rows, infer_schema_length=None))


def breakdowns(study: Study) -> Iterator[Section]:
    degree = pl.sum_horizontal(pl.col("degree") > top for top in DEGREES)
    lows = [0, *(top + 1 for top in DEGREES)]
    bands = [f"{a}-{b}" if a < b else str(a) for a, b in zip(lows, DEGREES, strict=False)]
    models = [f"{name} MRR" for name in study.models]

    table = _by(study, pl.col("asked").alias("direction")).sort("direction")
    yield Section("directions", "By direction", "Which end of the triple is asked for.", table)

    table = _named(_by(study, degree.alias("degree")), [*bands, f"{lows[-1]}+"])
    note = "By the number of training triples that the answer takes part in."
    images = [charts.bars(table, models, "MRR")]
    yield Section("degrees", "By degree", note, table, images=images, folded=True)

    table = _named(_by(study, pl.col("hops")), ["", *LABELS])
    note = "By the shortest path from subject to answer. “More” includes those with none."
    images = [charts.bars(table, ["queries"], "queries"), charts.bars(table, models, "MRR")]
    yield Section("distances", "By distance", note, table, images=images, folded=True)

    table = _by(study, study.readable(pl.col("relation")))
    table = table.sort("queries", "relation", descending=[True, False])
    yield Section("relations", "By relation", "Both directions, commonest first.", table)


def _by(study: Study, key: pl.Expr) -> pl.DataFrame:
    """The key, the number of queries, and each model's MRR."""
    model = pl.col("model")
    means = (
        pl.col("mrr").filter(model == name).mean().alias(f"{name} MRR") for name in study.models
    )
    queries = pl.max_horizontal((model == name).sum() for name in study.models)
    return study.ranks.group_by(key).agg(queries.alias("queries"), *means)


def _named(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    table = table.sort(key := table.columns[0])
    return table.with_columns(pl.Series(key, names).gather(table[key]))


def calibration(study: Study) -> Iterator[Section]:
    table = pl.concat(
        pl.read_ipc(found.path / RELIABILITY).select(pl.lit(name).alias("model"), pl.all())
        for name, found in study.evaluations.items()
    )
    errors = (f"{k} {v.results['calibration_error']:.3f}" for k, v in study.evaluations.items())
    note = (
        "The probability promised for each query's top answer, against how often it was right. "
        f"Expected error: {', '.join(errors)}."
    )
    image = charts.lines(table, "promised", "correct", "model", diagonal=True)
    yield Section("calibration", "Calibration", note, table, images=[image], folded=True)


def sparsity(study: Study) -> Iterator[Section]:
    """The same graph at other shares of its training triples, from `prep --keep`."""
    names, own, rows = study.workspace.names(), study.data.artifact, []
    for name in filter(names.dataset, names.datasets):
        data = Data(name, study.workspace.open(names.dataset(name) or ""))
        if data.artifact.manifest["request"]["source"] != own.manifest["request"]["source"]:
            continue
        models = models_of(study.workspace, data)
        for model in models.keys() & study.models.keys():
            mrr = study.evaluate(data, models[model]).results["mrr"]
            rows.append((data.artifact.config["keep"], name, model, mrr))
    table = pl.DataFrame(rows, ["share kept", "dataset", "model", "MRR"], orient="row")
    if table["share kept"].n_unique() < 2:
        return
    base = "gnn" if "gnn" in table["model"] else table["model"].sort()[0]
    before = pl.col("MRR").filter(pl.col("model") == base).first().over("dataset")
    table = table.with_columns(gain=pl.col("MRR") / before - 1).sort("model", "share kept")
    images = [charts.lines(table, "share kept", "MRR", "model")]
    if len(others := table.filter(pl.col("model") != base).drop_nulls()):
        images.append(charts.lines(others, "share kept", "gain", "model"))
    note = f"Models of the same name on thinned copies of the graph. Gain is relative to {base}."
    yield Section("sparsity", "Against sparsity", note, table, images=images, folded=True)
