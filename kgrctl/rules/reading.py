"""Rules as people read them. An inverse relation is written name^-1."""

from __future__ import annotations

import polars as pl
from torch import Tensor

RULE_TABLE = "rules.arrow"  # in a model's artifact


def rule_table(names: pl.Series, head: Tensor, body: Tensor, **figures: Tensor) -> pl.DataFrame:
    """`body` has a row of directed relations for each rule, padded with -1."""
    named = pl.concat([names, names + "^-1"])
    steps = [named.gather(pl.Series(ids).replace(-1, None)) for ids in body.T.cpu().numpy()]
    columns = {
        "head": named.gather(head.cpu().numpy()),
        "body": pl.select(pl.concat_list(steps).list.drop_nulls()).to_series(),
    }
    return pl.DataFrame(columns | {name: t.cpu().numpy() for name, t in figures.items()})
