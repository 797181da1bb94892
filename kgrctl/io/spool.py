"""Store a converted table as Arrow files of text cells, for `opening.ConvertedTable` to read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import polars as pl

from ..errors import UserError
from .streams import Meter
from .table import LONGEST_LINE, MOST_COLUMNS, as_text, canonical, trimmed

CELLS = 2**21  # in a batch
_FILES = count()


@dataclass
class Spooled:
    """All that the reading process is told of one table."""

    sheet: str = ""
    names: list[str] | None = None
    unit: str = "row"
    statements: bool = False
    skipped: int = 0
    unusable: dict[int, str] = field(default_factory=dict)
    batches: list[str] = field(default_factory=list)


class Spool:
    def __init__(self, path: Path, folder: Path) -> None:
        # Columnar formats compress far better than text does.
        self.path, self.folder, self.meter = path, folder, Meter(path, slack=5)
        self.tables: list[Spooled] = []

    def start(self, table: Spooled) -> Spooled:
        self.tables.append(table)
        return table

    def add(self, lines: Iterable[int], columns: Mapping[int, pl.Series]) -> None:
        """Add rows to the latest table, given their numbers and their columns by place."""
        table = self.tables[-1]
        if max(columns, default=0) >= MOST_COLUMNS:
            raise UserError(f"{self.path} has more than {MOST_COLUMNS:,} columns.")
        cells = {}
        for place, column in columns.items():
            try:
                text = _text(column)
            except pl.exceptions.PolarsError:
                table.unusable[place] = str(column.dtype).partition("(")[0]
            else:
                if column.dtype.is_nested():
                    table.unusable[place] = "List"
                cells[str(place)] = self._checked(text)
        if not cells:
            return
        rows = pl.DataFrame(cells).select(trimmed(pl.col(name)).alias(name) for name in cells)
        width = pl.max_horizontal(pl.col(name).is_not_null() * (int(name) + 1) for name in cells)
        rows = rows.with_columns(line=pl.Series(lines, dtype=pl.Int64), width=width.cast(pl.Int64))
        if len(rows := rows.filter(pl.col("width") > 0)):
            table.batches.append(f"{next(_FILES)}.arrow")
            rows.write_ipc(self.folder / table.batches[-1], compression="lz4")

    def _checked(self, text: pl.Series) -> pl.Series:
        sizes = text.str.len_bytes().cast(pl.Int64)
        self.meter.add(int(sizes.sum()) + 16 * len(sizes.drop_nulls()) + len(text))
        if (sizes > LONGEST_LINE).any():
            raise UserError(f"{self.path} has a cell of more than {LONGEST_LINE:,} characters.")
        unusual = text.filter(text.str.contains(r"[^\x01-\x7f]")).unique()
        plain = [canonical(cell).replace("\0", "") for cell in unusual]
        return text.replace(unusual, pl.Series(plain, dtype=pl.String)) if plain else text


def _text(column: pl.Series) -> pl.Series:
    """A list of words, such as a node's types, is joined by bars. Other nested values raise."""
    if column.dtype == pl.List(pl.String):
        return column.list.join("|")
    if column.dtype.is_nested() or column.dtype == pl.Duration:
        raise pl.exceptions.InvalidOperationError
    return as_text(column)
