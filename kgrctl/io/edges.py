"""Read an edge table: its triples in batches, and whatever else its rows say."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from .attributes import Attributes
from .columns import find_body, find_layout
from .config import ROLES, ReadingConfig, layouts
from .literals import marked_tail
from .nodes import SCOPE, NodeFile
from .table import LITERAL, MARK, Table, shown
from .values import plain_numbers, seconds

_ENDS = ROLES[::2]


class EdgeFile:
    def __init__(
        self,
        table: Table,
        config: ReadingConfig,
        relation: str | None = None,
        held_out: bool = False,
    ) -> None:
        """`relation` serves if the file has no column for it."""
        self.table, self.relation, self.body = table, relation, find_body(table, config)
        self.layout = find_layout(self.body, relation is not None, held_out)
        self.places, self.literals = self.layout.places, 0
        self.times_are_dates: bool | None = None
        self.mark_literals = marked_tail(self.body, self.layout)

    def rows(self) -> Iterator[pl.DataFrame]:
        """`line`, and a column for each of the layout's roles. Cells may be null."""
        body, usual = self.body, self.body.usual_places()
        width = max([len(body.names), *(i + 1 for i in [*usual, *self.places.values()])])
        # Without a header, a cell in a column that is otherwise empty means that a row has shifted.
        gaps = {*range(width)} - {*usual, *self.places.values()} if not body.names else set()
        for rows in body.batches(self.places | {f"gap {i}": i for i in gaps}, width):
            if gaps:
                stray = pl.any_horizontal(pl.col(f"gap {i}").is_not_null() for i in gaps)
                rows = body.reject(
                    rows, stray, "a cell stands in a column that is otherwise empty."
                )
            if "relation" not in self.places:
                rows = rows.with_columns(relation=pl.lit(self.relation))
            yield rows

    def facts(self, attributes: Attributes) -> Iterator[pl.DataFrame]:
        """`line`, head, relation, tail, `false` and, to split by, `time`.

        An end that has a type is its id, `SCOPE` and the type. Attributes are added on the way.
        """
        nodes = self._node_column()
        for rows in self.rows():
            if nodes is not None:
                rows = rows.filter(pl.any_horizontal(pl.col(_ENDS).is_not_null()))
            for role in ROLES:
                problem = f"the {role} is missing. Add it, or give --skip-bad-lines."
                rows = self.body.reject(rows, pl.col(role).is_null(), problem)
            if self.mark_literals is not None:
                rows = self._without_attributes(rows, attributes)
            rows = rows.with_columns(*map(self._scoped, _ENDS), false=self._false(rows))
            for role in ROLES:
                if f"{role}_label" in self.places:
                    kind = "relation_label" if role == "relation" else "label"
                    attributes.add(kind, rows[role], rows[f"{role}_label"], 0)
            times = {"time": self._times(rows)} if "time" in self.places else {}
            yield rows.select("line", *ROLES, "false", **times)
        if nodes is not None:
            NodeFile(find_body(self.table, self.body.config), nodes, self.places).read(attributes)

    def report(self) -> dict[str, object]:
        found = self.body.report(self.layout.name, self.places)
        return found if "relation" in self.places else found | {"relation": self.relation}

    def _node_column(self) -> int | None:
        """APOC's exports hold nodes too, in the rows that have no ends."""
        if "type" in self.body.names and "node" in self.body.sample(self.body.names.index("type")):
            return self.body.header.find(["id"])
        return self.places.get("node")

    def _without_attributes(self, rows: pl.DataFrame, attributes: Attributes) -> pl.DataFrame:
        rows = rows.with_columns(tail=self.mark_literals)
        value = pl.any_horizontal(pl.col(ROLES).str.starts_with(LITERAL))
        if self.table.statements and rows["relation"].str.starts_with(LITERAL).all():
            # A query may well return the relation's label in its place.
            rows = rows.with_columns(
                pl.col("relation").str.splitn(LITERAL, 3).struct[2].alias("relation")
            )
        self.literals += rows.select(value.sum()).item()
        typing = pl.col("relation").is_in(layouts()["predicates"]["type"])
        about = rows.filter(value | typing, ~pl.col("head").str.starts_with(LITERAL))
        attributes.add_statements(about)
        others = pl.exclude("line", *ROLES)
        return rows.filter(~(value | typing)).with_columns(others.str.replace(MARK, ""))

    def _scoped(self, end: str) -> pl.Expr:
        if f"{end}_type" in self.places:
            return pl.concat_str(end, f"{end}_type", separator=SCOPE, ignore_nulls=True)
        space = self.layout.id_spaces.get(end)
        return pl.col(end) + (SCOPE + space) if space else pl.col(end)

    def _false(self, rows: pl.DataFrame) -> pl.Expr:
        words = layouts()["columns"]
        for role, false in (("negated", words["yes"]), ("truth", words["no"])):
            if role in self.places:
                mark = pl.col(role).str.to_lowercase()
                odd = ~mark.is_in(words["yes"] + words["no"])
                for line, text in rows.filter(odd)["line", role].head(1).rows():
                    title = self.body.title(self.places[role])
                    raise self.table.error(line, f"{shown(text)} in {title} is not true or false.")
                return mark.is_in(false).fill_null(False)
        return pl.lit(False)

    def _times(self, rows: pl.DataFrame) -> pl.Series:
        """ISO dates in seconds; or numbers, such as years, as they are. Never some of each."""
        text = rows["time"]
        if self.times_are_dates is None and len(text):
            self.times_are_dates = plain_numbers(text[:1]).has_nulls()
        times = seconds(text) if self.times_are_dates else plain_numbers(text)
        for line, cell in rows.filter(times.is_null())["line", "time"].head(1).rows():
            kind = "a date like 2024-01-31" if self.times_are_dates else "a number, as the first is"
            raise self.table.error(line, f"{shown(cell or '')} is not {kind}.")
        return times
