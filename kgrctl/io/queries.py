"""Read the files that `predict` takes: queries, and candidate answers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import polars as pl

from ..errors import UserError
from .columns import has_edge_header
from .config import ROLES, ReadingConfig, uncompressed
from .edges import EdgeFile
from .opening import open_table


def read_queries(path: Path, config: ReadingConfig) -> pl.DataFrame:
    """Columns head, relation and tail. An end that is empty, or `?`, is null."""
    with open_table(path, config, has_edge_header) as table:
        if not table.top:
            raise UserError(f"{path} holds no queries.")
        try:
            file = EdgeFile(table, config)
        except UserError as error:  # its advice names flags that only prep has
            problem = str(error).partition(". ")[0]
            advice = "Each row needs a head, a relation and a tail, with ? for an open end."
            raise UserError(f"{problem}. {advice} A header may give their order.") from None
        batches = []
        for rows in file.rows():
            rows = rows.with_columns(pl.col("head", "tail").replace("?", None))
            file.body.reject(rows, pl.col("relation").is_null(), "the relation is missing.")
            both = pl.col("head").is_null() & pl.col("tail").is_null()
            batches.append(file.body.reject(rows, both, "both ends are open.").select(ROLES))
        return pl.concat(batches)


def read_names(path: Path, config: ReadingConfig) -> list[str]:
    """A file with one name on each line."""
    in_csv = uncompressed(path).suffix == ".csv"
    with open_table(path, replace(config, separator="comma" if in_csv else "tab")) as table:
        place = max((len(row.cells) for row in table.top), default=1) - 1
        names = []
        for rows in table.batches(range(place + 1)):
            wide = (pl.col("width") != place + 1) | pl.any_horizontal(
                False, *(pl.col(str(i)).is_not_null() for i in range(place))
            )
            for line in rows.filter(wide)["line"].head(1):
                raise table.error(line, "there should be one name on each line.")
            names += rows[str(place)].to_list()
        return names
