"""What files say about entities besides their edges, gathered by name."""

from __future__ import annotations

import polars as pl

from .config import layouts
from .table import LITERAL, trimmed
from .values import plain_numbers, seconds

XSD = "http://www.w3.org/2001/XMLSchema#"
TEXTS = {"name": pl.String, "value": pl.String, "rank": pl.Int64}
NUMBERS = {"name": pl.String, "attribute": pl.String, "value": pl.Float64, "is_date": pl.Boolean}


class Attributes:
    """Of several labels or descriptions for one name, the first with the lowest rank counts."""

    def __init__(self) -> None:
        kinds = "label", "relation_label", "description", "type"
        self.parts: dict[str, list[pl.DataFrame]] = {k: [pl.DataFrame(schema=TEXTS)] for k in kinds}
        self.parts["number"] = [pl.DataFrame(schema=NUMBERS)]

    def __getitem__(self, kind: str) -> pl.DataFrame:
        return pl.concat(self.parts[kind])

    def add(self, kind: str, names: pl.Series, values: pl.Series, rank: pl.Series | int) -> None:
        rows = pl.DataFrame({"name": names, "value": values}).with_columns(rank=rank)
        self._keep(kind, rows.cast(pl.Schema(TEXTS)))

    def add_types(self, names: pl.Series, lists: pl.Series, marks: str = "|;") -> None:
        """Each cell of `lists` may hold several types, between any of the marks."""
        rows = pl.DataFrame({"name": names, "type": lists.str.extract_all(f"[^{marks}]+")})
        rows = rows.drop_nulls().explode("type").with_columns(trimmed(pl.col("type")).alias("type"))
        self.add("type", rows["name"], rows["type"], 0)

    def add_numbers(
        self, names: pl.Series, attribute: pl.Series | str, values: pl.Series, is_date: bool
    ) -> None:
        rows = pl.select(name=names, attribute=pl.lit(attribute), value=values, is_date=is_date)
        self._keep("number", rows.cast(pl.Schema(NUMBERS)))

    def _keep(self, kind: str, rows: pl.DataFrame) -> None:
        # A string is a view of its whole batch. Joining it to nothing copies it out.
        rows = rows.drop_nulls().unique(maintain_order=True)
        self.parts[kind].append(rows.with_columns(pl.col(pl.String) + ""))

    def add_statements(self, rows: pl.DataFrame) -> None:
        """RDF statements whose tail is a literal or a class. English labels are preferred."""
        known = layouts()["predicates"]
        parts = pl.col("tail").str.splitn(LITERAL, 3).struct
        rows = rows.select("head", "relation", "tail", tag=parts[1], text=parts[2])
        classes = rows.filter(pl.col("relation").is_in(known["type"]))
        self.add("type", classes["head"], classes["text"].fill_null(classes["tail"]), 0)
        rows, tag = rows.filter(pl.col("text") != ""), pl.col("tag")
        foreign = tag.str.starts_with("@").cast(pl.Int64) + ~tag.str.contains("^@en(-|$)") * 2
        for kind in ("label", "description"):
            order = {predicate: place for place, predicate in enumerate(known[kind])}
            rank = 100 * foreign + pl.col("relation").replace_strict(order, default=None)
            found = rows.with_columns(rank=rank).drop_nulls("rank").sort("text")
            self.add(kind, found["head"], found["text"], found["rank"])
        textual = tag.str.starts_with("@") | tag.is_in([f"{XSD}string", f"{XSD}boolean"])
        rows = rows.filter(
            ~textual, ~pl.col("relation").is_in(known["label"] + known["description"])
        )
        year = pl.when(tag == f"{XSD}gYear").then(pl.col("text") + "-01").otherwise("text")
        text = rows.select(year).to_series()
        for values, is_date in ((plain_numbers(text), False), (seconds(text), True)):
            self.add_numbers(rows["head"], rows["relation"], values, is_date)
