"""What every format is read as: numbered rows of text cells, a batch at a time."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ..errors import UserError

TOP = 200  # rows from which a file's layout is told
MOST_COLUMNS = 2**14
LONGEST_LINE = 2**24
# A cell that holds an RDF literal is LITERAL, its "@language" or datatype, LITERAL, and its text.
LITERAL = "\x01"
MARK = f"^{LITERAL}.*?{LITERAL}"  # all that precedes the text
# What word processors and East Asian keyboards make of plain punctuation, letters and digits.
LOOKALIKES = {
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060", ""),
    **{chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)},
}


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed, up to the last that is not empty

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Table(ABC):
    path: Path
    unit = "row"  # what its numbers count
    separator: str | None = None  # of a text file
    names: list[str] | None = None  # if the format names the columns, so that no row is a header
    statements = False  # whether it holds RDF, with marked literals
    skipped = 0  # broken statements that were left out
    unusable: dict[int, str]  # columns that cannot hold names, and what they hold

    @abstractmethod
    def batches(self, places: Sequence[int]) -> Iterator[pl.DataFrame]:
        """The rows that are not empty: `line`, `width`, and the cells at these places.

        A cell's column is named by its place. Cells are trimmed, and null if empty.
        """

    @abstractmethod
    def first_rows(self) -> Iterator[Row]:
        """At least the first `TOP` rows, if there are so many."""

    @cached_property
    def top(self) -> list[Row]:
        rows, size = [], 0
        for line, cells in self.first_rows():
            while cells and not cells[-1]:
                cells.pop()
            rows += [Row(line, cells)] * bool(cells)
            size += sum(map(len, cells))
            if len(rows) == TOP or size > LONGEST_LINE:
                break
        return rows

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.path}, {self.unit} {line}: {problem}")


def canonical(text: str) -> str:
    """Accents composed (NFC), no-break spaces as plain ones, and no byte-order marks."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.replace("\ufeff", "")).replace("\xa0", " ")


def folded(names: pl.Series) -> pl.Series:
    """With every look-alike character as the plain one."""
    return names.str.replace_many(list(LOOKALIKES), list(LOOKALIKES.values()))


def as_text(column: pl.Series) -> pl.Series:
    """A typed column as names. A whole float is the integer that pandas made it from."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        whole = column.cast(pl.Int64, strict=False)
        text = pl.when(whole == column).then(whole.cast(pl.String))
        return pl.select(text.otherwise(column.cast(pl.String)).alias(column.name)).to_series()
    return column.cast(pl.String)


def trimmed(cell: pl.Expr) -> pl.Expr:
    cell = cell.str.strip_chars()
    return pl.when(cell != "").then(cell)


def shown(text: str) -> str:
    """A cell, short enough for a message."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
