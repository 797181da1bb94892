"""Read a node table: an id, and perhaps a label, types, a description, numbers and dates."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from ..errors import UserError
from .attributes import Attributes
from .body import PREAMBLE, Body
from .config import ReadingConfig, layouts
from .layout import Header, id_space
from .table import MARK, MOST_COLUMNS, Table, folded, shown
from .values import seconds, written_numbers

SCOPE = "\0"  # between an id and the type within which it is unique
NEARLY_ALL = 0.8
TEXTS = ("label", "type", "description")


def has_node_header(table: Table) -> bool:
    words = layouts()["nodes"]
    headers = (Header(row.cells) for row in table.top[:PREAMBLE])
    return any(
        x.find(words["id"] + words["label"]) is not None and not x.fitting() for x in headers
    )


def find_nodes(table: Table, config: ReadingConfig, known: pl.Series, labels: bool) -> NodeFile:
    """The id column is the first likely one that holds `known` names.

    A file of `labels` needs no header, and only its labels are read.
    """
    words, bare = layouts()["nodes"], Body(table, config)
    wide = [row for row in table.top[:PREAMBLE] if row.filled > 1]
    named = (row for row in wide if Header(row.cells).find(words["id"]) is not None)
    first = next(named, None) or next((row for row in bare.rows if row.filled > 1), None)
    if first is None:
        raise UserError(f"{table.path} should hold an id and more about it on each line.")
    is_data = table.names is None and known.is_in(first.cells[:1]).any()
    body = Body(table, config, None if table.names is not None else first)
    if labels and (is_data or body.header.find(words["label"]) is None):
        return _bare_labels(bare if table.names is None else body, known)
    if is_data:
        raise table.error(first.line, "a node table needs a header, such as id,type,name.")
    likely = [body.header.find([word]) for word in words["id"] + words["label"]]
    for place in dict.fromkeys(i for i in [*likely, 0, *body.usual_places()[:1]] if i is not None):
        if _matches(found := NodeFile(body, place, only=("label",) if labels else None), known):
            return found
    raise UserError(
        f"No id in {table.path} is in the graph, whose names are like {shown(known[0])}. "
        "The column with those names should be called id."
    )


def _bare_labels(body: Body, known: pl.Series) -> NodeFile:
    places, path = body.usual_places(), body.table.path
    if len(places) < 2:
        raise UserError(f"{path} should hold an id and a readable name on each line.")
    second = body.sample(places[1])
    if len(places) > 2 and len(set(second)) <= len(second) / 2:
        raise UserError(f"{path}: which column holds the labels? Add a header, as in id,type,name.")
    found = NodeFile(body, places[0], only=())
    found.places["label"] = places[1]
    if not _matches(found, known):
        raise UserError(f"No id in the first column of {path} is an entity or a relation.")
    return found


def _matches(file: NodeFile, known: pl.Series) -> bool:
    names = folded(known).to_frame("id")
    batches = file.body.table.batches([file.places["id"]])
    ids = (folded(rows.to_series(2)).str.replace(MARK, "") for rows in batches)
    return any(len(found.to_frame("id").join(names, on="id", how="semi")) for found in ids)


class NodeFile:
    def __init__(
        self,
        body: Body,
        id_place: int,
        edge_places: Mapping[str, int] | None = None,
        only: tuple[str, ...] | None = None,
    ) -> None:
        """With `edge_places`, the file holds edges too. `only` limits it to some of `TEXTS`."""
        self.body, self.edge_places, self.places = body, edge_places or {}, {"id": id_place}
        self.reads_numbers, self.notes = only is None, dict[str, str]()
        taken = [*self.edge_places.values(), id_place]
        for role in TEXTS if only is None else only:
            words = layouts()["nodes"][role]
            # In APOC's JSON, "type" tells nodes from edges.
            words = [word for word in words if not (edge_places and word == "type")]
            if (place := body.header.find(words, taken)) is not None:
                self.places[role] = place
                taken.append(place)
        self.others = [i for i in body.usual_places() if i not in taken] * self.reads_numbers

    def read(self, attributes: Attributes, rank: int = 0, scoped: bool = False) -> None:
        """With `scoped`, ids are unique only within their type, and their names say so."""
        body, places = self.body, self.places | {str(i): i for i in self.others}
        places |= {"head": self.edge_places["head"]} if self.edge_places else {}
        width = len(body.names) if body.names else MOST_COLUMNS
        if not (batches := list(body.batches(places, width))):
            return
        rows = pl.concat(batches)
        if body.table.statements:
            rows = rows.with_columns(pl.exclude("line").str.replace(MARK, ""))
        if self.edge_places:
            rows = rows.filter(pl.col("head").is_null())
        rows = body.reject(rows, pl.col("id").is_null(), "the id is missing.")
        last = pl.col("line") == pl.col("line").max()  # a spreadsheet's row of sums is no node
        untitled = pl.col("label").is_null() if "label" in places else True
        rows = rows.filter(
            ~(last & untitled & pl.col("id").str.contains(r"(?i)^(grand )?totals?:?$"))
        )
        space = id_space(body.title(self.places["id"]))
        if scoped and (space or "type" in places):
            kind = pl.lit(space) if space else pl.col("type")
            rows = rows.with_columns(
                id=pl.concat_str("id", kind, separator=SCOPE, ignore_nulls=True)
            )
        self._check_ids(rows)
        for role in ("label", "description"):
            if role in places:
                attributes.add(role, rows["id"], rows[role], rank)
        if "type" in places:
            marks = ":" if body.title(places["type"]) == "_labels" else "|;"  # as APOC writes them
            attributes.add_types(rows["id"], rows["type"], marks)
        for place in self.others:
            self._read_numbers(rows.select("line", "id", text=str(place)), place, attributes)

    def report(self) -> dict[str, object]:
        layout = "a node table" if self.reads_numbers else "labels"
        found = self.body.report(layout, self.places)
        numbers = [key for key in self.places if key not in ("id", *TEXTS)]
        found["columns"] = {
            k: self.body.title(i) for k, i in self.places.items() if k not in numbers
        }
        titles = [self.body.title(self.places[key]) for key in numbers]
        return (
            found
            | ({"numbers": titles} if titles else {})
            | ({"notes": self.notes} if self.notes else {})
        )

    def _check_ids(self, rows: pl.DataFrame) -> None:
        if {"label", "type"} <= self.places.keys():
            repeated = rows.filter(pl.col("id").is_duplicated()).drop_nulls(["label", "type"])
            differs = (pl.col(x) != pl.col(x).first().over("id") for x in ("label", "type"))
            for line, name in repeated.filter(*differs)["line", "id"].head(1).rows():
                problem = f"{shown(name)} is also the id of a node with another name and type."
                advice = "Make the ids unique, or give the edges head_type and tail_type columns."
                raise self.body.table.error(line, f"{problem} {advice}")

    def _read_numbers(self, rows: pl.DataFrame, place: int, attributes: Attributes) -> None:
        """A column is read if nearly all its cells are numbers, or nearly all are dates."""
        rows = rows.filter(~pl.col("text").str.to_lowercase().is_in(layouts()["nodes"]["missing"]))
        text, title, table = folded(rows["text"]), self.body.title(place), self.body.table
        if not text.str.contains(r"\d").sum() > len(text) / 2:
            return
        if text.str.contains(r"^\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?( |$)").all():
            problem = f"{shown(text[0])} could have its day or its month first."
            raise table.error(rows["line"][0], f"{problem} Write {title} as in 2024-01-31.")
        fit = text.str.contains(r"^[-+]?[\d.,' ]*\d\.?([eE][-+]?\d+)?$")
        readings = written_numbers(text.filter(fit)) if fit.sum() >= NEARLY_ALL * len(fit) else []
        if is_date := not readings:
            fit = (dates := seconds(text)).is_not_null()
            readings = [dates.drop_nulls()] * (fit.sum() >= NEARLY_ALL * len(fit))
        if len(readings) > 1:
            line, _, cell = rows.filter(fit).filter(readings[0] != readings[1]).row(0)
            problem = f"the mark in {shown(cell)} could be for thousands or for decimals."
            raise table.error(line, f"{problem} Write {title} as in 1234.5.")
        if readings:
            self.places[str(place)] = place
            attributes.add_numbers(rows["id"].filter(fit), title, readings[0], is_date)
            for line, _, cell in rows.filter(~fit).head(1).rows():
                self.notes[title] = (
                    f"left out {(~fit).sum():,}, such as {shown(cell)} in {table.unit} {line}"
                )
