"""A table's rows of data: what is left without its title, header, comments and count."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import polars as pl

from ..errors import UserError
from .config import ReadingConfig
from .layout import Header
from .table import Row, Table

PREAMBLE = 50  # rows that may stand above a header


class Body:
    def __init__(self, table: Table, config: ReadingConfig, header: Row | None = None) -> None:
        """`header` is the row that names the columns, unless the format itself does."""
        self.table, self.config, self.header_row = table, config, header
        self.names = table.names or (list(header.cells) if header else [])
        self.after = header.line if header else 0  # the data starts below this line
        self.has_comments = config.comments is None and table.names is None
        self.announced: int | None = None  # OpenKE's first line is the number of rows
        self.skipped = Counter({"bad lines": table.skipped})
        rows = [row for row in table.top if row.line > self.after]
        while self.has_comments and rows and re.match(r"[#%]+(\s|$)", rows[0].cells[0]):
            self.after = rows.pop(0).line
            self.skipped["comments"] += 1
        if not self.names and len(rows) > 1 and is_count(rows[0]) and len(rows[1].cells) > 1:
            self.after, self.announced = rows[0].line, int(rows.pop(0).cells[0])
        self.rows = [
            row
            for row in rows
            if not (self.has_comments and len(row.cells) == 1 and row.cells[0].startswith("#"))
            and row.cells != self.names
        ]
        numbered = all(row.cells[0] == str(i) for i, row in enumerate(self.rows, 1))
        if header and numbered and {len(row.cells) for row in self.rows} == {len(self.names) + 1}:
            self.names.insert(0, "")  # R gives its row numbers no header
        self.header = Header(self.names, self.sample)

    def sample(self, place: int) -> list[str]:
        return [cell for row in self.rows for cell in row.cells[place : place + 1] if cell]

    def usual_places(self) -> list[int]:
        """The columns that hold data. Without a header, those that most of the first rows fill."""
        if self.names:
            named = (i for i, name in enumerate(self.names) if name and "__index_level" not in name)
            return [i for i in named if i not in self.table.unusable]
        listed = len(self.config.column_names) * self.config.by_position
        if self.rows and max(len(row.cells) for row in self.rows) <= listed:
            return list(range(listed))  # a column that --columns skips may be mostly empty
        shapes = Counter(tuple(i for i, cell in enumerate(row.cells) if cell) for row in self.rows)
        # A triple's shape wins a draw, so that the error names the odd row.
        return list(max(shapes, key=lambda shape: (shapes[shape], len(shape) == 3), default=()))

    def title(self, place: int) -> str:
        return "".join(self.names[place : place + 1]) or f"column {place + 1}"

    def batches(self, places: Mapping[str, int], width: int) -> Iterator[pl.DataFrame]:
        """`line`, and the cells at these places under their keys. No row may exceed `width`."""
        first, rows, count = pl.col("0").fill_null(""), pl.DataFrame(), 0
        remark = first.str.starts_with("#") & (
            (pl.col("width") == 1) | (first.str.contains(r"^#+\s") & (pl.col("width") != width))
        )
        for rows in self.table.batches(sorted({0, *places.values()})):
            if rows["line"].first() is not None and rows["line"][0] <= self.after:
                rows = rows.filter(pl.col("line") > self.after)
            if self.has_comments:
                rows = self._without(rows, remark, "comments")
            if self.header_row:  # as in files that were joined end to end
                same = (pl.col(str(i)).eq_missing(self.title(i)) for i in places.values())
                rows = self._without(rows, pl.all_horizontal(same), "repeated headers")
            count += len(rows)
            problem = "more fields than the other rows. Is a separator doubled, or a name unquoted?"
            rows = self.reject(rows, pl.col("width") > width, problem)
            yield rows.select("line", **{key: pl.col(str(i)) for key, i in places.items()})
        if self.announced not in (None, count):
            raise UserError(
                f"{self.table.path}: its first line announces {self.announced:,} rows, but "
                f"{count:,} follow. Is it cut short? If not, remove that line."
            )

    def reject(self, rows: pl.DataFrame, bad: pl.Expr, problem: str) -> pl.DataFrame:
        """Raise for the first bad row or, if that was asked for, leave them all out."""
        if not self.config.skip_bad_lines:
            for line in rows.select(pl.col("line").filter(bad).head(1))["line"]:
                raise self.table.error(line, problem)
            return rows
        return self._without(rows, bad, "bad lines")

    def _without(self, rows: pl.DataFrame, unwanted: pl.Expr, kind: str) -> pl.DataFrame:
        flags = rows.select(unwanted).to_series()
        self.skipped[kind] += int(flags.sum())
        return rows.filter(~flags) if flags.any() else rows

    def report(self, layout: str, places: Mapping[str, int]) -> dict[str, object]:
        """How the file was read, for `prep` to show."""
        every = range(len(self.names)) if self.names else self.usual_places()
        return {
            "file": self.table.path.name,
            "layout": layout,
            "columns": {role: self.title(place) for role, place in places.items()},
            "ignored": [
                self.title(i)
                for i in every
                if i not in places.values() and ("".join(self.names[i : i + 1]) or self.sample(i))
            ],
            "skipped": dict(+self.skipped),
        }


def is_count(row: Row) -> bool:
    return len(row.cells) == 1 and bool(re.fullmatch(r"[0-9]{1,18}", row.cells[0]))
