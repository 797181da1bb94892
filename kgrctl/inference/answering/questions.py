"""Check what a user asks by name, and turn it into ids."""

from __future__ import annotations

from collections.abc import Iterable

import polars as pl
import torch
from loguru import logger
from torch import Tensor

from ...errors import UserError
from ...graph.vocabulary import Vocabulary
from ...io.table import as_text, shown
from ...pipeline.options import LARGEST


def count(flag: str, value: int) -> int:
    if value < 1:
        raise UserError(f"--{flag} must be at least 1.")
    return min(value, LARGEST)


def roles(table: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series]:
    if table.is_empty():
        raise UserError("There are no queries.")
    if "relation" not in table.columns or table["relation"].null_count():
        raise UserError("Every query needs a relation.")
    absent = pl.Series([None] * len(table))
    head, relation, tail = (
        as_text(table.get_column(role, default=absent)) for role in ("head", "relation", "tail")
    )
    return head, relation, tail


def directed(
    queries: pl.DataFrame, entities: Vocabulary, relations: Vocabulary
) -> tuple[Tensor, Tensor]:
    """The subject and the directed relation of each row, of which one end is open."""
    head, name, tail = roles(queries)
    if (wrong := head.is_null() == tail.is_null()).any():
        raise UserError(
            f"Query {(wrong.arg_max() or 0) + 1} must give exactly one of head and tail."
        )
    backwards = torch.tensor(head.is_null().to_list()) * len(relations.names)
    return entities.ids(head.fill_null(tail)), relations.ids(name) + backwards


def candidate_ids(candidates: Iterable[str], entities: Vocabulary) -> Tensor:
    """A name that the graph lacks cannot be an answer, so it is passed over."""
    names = pl.Series(list(map(str, candidates)), dtype=pl.String)
    ids = entities.find(names)
    unknown = names.filter(ids.is_null())
    examples = ", ".join(map(shown, unknown[:5]))
    if len(unknown) == len(names):
        raise UserError(f"None of the candidates is in the graph: {examples or 'there are none'}.")
    if len(unknown):
        logger.warning("{} candidates are not in the graph, such as {}", len(unknown), examples)
    return torch.tensor(ids.drop_nulls().to_numpy()).unique()
