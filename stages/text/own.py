"""Read vectors that the user brings, such as molecular fingerprints."""

from __future__ import annotations

from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from kgrctl.errors import UserError
from kgrctl.graph.vocabulary import Vocabulary
from kgrctl.io.table import as_text, shown


def read_vectors(path: Path, nodes: pl.DataFrame) -> tuple[pl.Series, Tensor]:
    """The names of those `nodes` that have a vector, in their order, and the vectors."""
    try:
        table = pl.read_parquet(path, glob=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise UserError(f"Cannot read {path} as Parquet: {str(error).splitlines()[0]}") from None
    lists = [
        x for x in table if isinstance(x.dtype, pl.List | pl.Array) and _holds_numbers(x.dtype)
    ]
    ids = [x for x in table if x.name.strip().lower() == "id"]
    ids = ids or [x for x in table if not x.dtype.is_nested()]
    if len(lists) != 1 or len(ids) != 1:
        raise UserError(
            f"{path} needs a column id and one column of lists of numbers. It has "
            f"{', '.join(map(shown, table.columns[:8]))}."
        )
    rows = pl.DataFrame({"id": as_text(ids[0]), "vector": lists[0].cast(pl.List(pl.Float32))})
    rows = rows.filter(pl.col("id").is_not_null(), pl.col("vector").list.len() > 0)
    rows = rows.with_columns(node=Vocabulary(nodes, "node").find(rows["id"])).drop_nulls("node")
    if len(rows := rows.unique(["node", "vector"]).sort("node", "id")) < 2:
        example = shown(nodes["name"][0])
        raise UserError(f"{path} has vectors for under two nodes. Their ids are like {example}.")
    vector, width = pl.col("vector").list, rows["vector"].list.len().median()
    problems = {
        "is given two different vectors": pl.col("node").is_duplicated(),
        "has a vector of another length than the rest": vector.len() != width,
        "has a number that is missing or infinite": ~vector.eval(
            pl.element().is_finite().fill_null(False)
        ).list.all(),
    }
    for problem, marked in problems.items():
        for name in rows.filter(marked)["id"].head(1):
            raise UserError(f"{path}: {shown(name)} {problem}.")
    flat = torch.tensor(rows["vector"].explode().to_numpy())
    return nodes["name"].gather(rows["node"]), flat.view(len(rows), -1)


def _holds_numbers(kind: pl.List | pl.Array) -> bool:
    return kind.inner.is_numeric() or kind.inner == pl.Boolean
