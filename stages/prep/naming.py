"""From the ids in the files to the names in the dataset: dictionaries, and ids within types."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from kgrctl.errors import UserError
from kgrctl.io.body import Body
from kgrctl.io.config import ReadingConfig
from kgrctl.io.nodes import SCOPE
from kgrctl.io.table import folded, shown
from kgrctl.io.text import TextTable

from .gather import Gathered


class Dictionary:
    """A file with an integer id and a name on each line, in either order."""

    def __init__(self, path: Path, encoding: str) -> None:
        config = ReadingConfig(encoding=encoding, separator="tab", quotes=False, comments=False)
        body = Body(TextTable(path, config), config)
        batches = [pl.DataFrame(schema={"line": pl.Int64, "a": pl.String, "b": pl.String})]
        for rows in body.batches({"a": 0, "b": 1}, 2):
            lacking = pl.any_horizontal(pl.all().is_null())
            batches.append(body.reject(rows, lacking, "expected an id, a tab and a name."))
        rows = pl.concat(batches)
        orders = [(rows["a"], rows["b"]), (rows["b"], rows["a"])][
            :: -1 if "2id" in path.name else 1
        ]
        orders = [pair for pair in orders if pair[0].str.contains(r"^(0|[1-9]\d*)$").all()]
        if not orders or rows["a"].is_duplicated().any() or rows["b"].is_duplicated().any():
            raise UserError(f"{path} should give each integer id one name of its own.")
        self.path = path
        self.ids, self.names = min(orders, key=lambda pair: pair[0].str.len_bytes().sum())

    def __call__(self, ids: pl.Series) -> pl.Series:
        names = ids.replace_strict(self.ids, self.names, default=None, return_dtype=pl.String)
        for absent in ids.filter(names.is_null()).sort().head(1):
            raise UserError(f"{self.path} lacks the id {shown(absent)}, which the triples use.")
        return names


class Spellings:
    """Names that differ only in look-alike characters, such as curly apostrophes, are one name."""

    def __init__(self, names: pl.Series) -> None:
        self.known = pl.DataFrame({"name": names, "plain": folded(names)})
        self.odd = self.known.filter(pl.col("name") != pl.col("plain"))
        alike = self.known.join(self.odd, on="plain", how="semi").unique()
        self.merged = len(alike) - alike["plain"].n_unique()

    def __call__(self, names: pl.Series) -> pl.Series:
        """The plain spelling wins. A name that the graph spells in only one way keeps that."""
        given = pl.DataFrame({"given": names, "plain": folded(names)})
        odd = pl.concat([self.odd["plain"], given["plain"].filter(given["plain"] != names)])
        if odd.is_empty():
            return names
        alike = self.known.join(odd.to_frame(), on="plain", how="semi")
        best = alike.sort(pl.col("name") != pl.col("plain"), "name").unique("plain", keep="first")
        found = given.join(best, on="plain", how="left", maintain_order="left")
        return found["name"].fill_null(names)


class Naming:
    def __init__(
        self, gathered: Gathered, dictionaries: dict[str, Path], encoding: str, verbatim: bool
    ) -> None:
        keys, relations = gathered.entities.names, gathered.relations.names
        # Some tools keep dictionaries beside triples that are written with the names already.
        numbered = all(names.str.contains(r"^\d+$").all() for names in (keys, relations))
        self.dictionaries = {
            kind: Dictionary(path, encoding) for kind, path in dictionaries.items() if numbered
        }
        self.typed = _split(keys.filter(keys.str.contains(SCOPE, literal=True)))
        prefixed = pl.col("id").str.contains(r"^\S+:\S")  # a CURIE or an IRI is unique by itself
        self.shared = self.typed.filter(pl.col("id").is_duplicated(), ~prefixed).sort("id", "type")
        self.scoped = not self.shared.is_empty()
        _check_scopes(gathered, self.shared)
        self.entity_spellings = Spellings(self._scoped(keys[:0] if verbatim else keys))
        self.relation_spellings = Spellings(relations[:0] if verbatim else relations)

    def entities(self, keys: pl.Series) -> pl.Series:
        """If two types share an id, every id that has a type is named TYPE::ID."""
        if "entities" in self.dictionaries:
            return self.dictionaries["entities"](keys)
        return self.described(keys)

    def described(self, keys: pl.Series) -> pl.Series:
        """The names of the rows of a node table, which no dictionary translates."""
        return self.entity_spellings(self._scoped(keys))

    def _scoped(self, keys: pl.Series) -> pl.Series:
        if self.typed.is_empty():
            return keys
        found = _split(keys)
        if not self.scoped:
            return found["id"]
        untyped = found.filter(pl.col("type").is_null()).join(self.shared, on="id", how="semi")
        for name in untyped["id"].sort().head(1):
            raise UserError(f"The id {shown(name)} has several types, but some rows give it none.")
        only = self.typed.unique("id")
        kind = pl.col("type").fill_null(
            pl.col("id").replace_strict(only["id"], only["type"], default=None)
        )
        return found.select(
            pl.concat_str(kind, "id", separator="::", ignore_nulls=True)
        ).to_series()

    def relations(self, keys: pl.Series) -> pl.Series:
        return (
            self.dictionaries["relations"](keys)
            if "relations" in self.dictionaries
            else self.relation_spellings(keys)
        )


def _split(keys: pl.Series) -> pl.DataFrame:
    parts = keys.str.splitn(SCOPE, 2).struct.rename_fields(["id", "type"]).struct.unnest()
    return parts.with_columns(key=keys)


def _check_scopes(gathered: Gathered, shared: pl.DataFrame) -> None:
    """Drug 0 is not disease 0. Whether the city Paris is the capital Paris, only the user knows."""
    worded = shared.filter(~pl.col("id").str.contains(r"^\d+$"))
    for piece in gathered.pieces if len(worded) else ():
        places, body = piece.file.places, piece.file.body
        if places.keys() & {"head_type", "tail_type"} and "_type" not in (
            body.config.columns or ""
        ):
            roles = {place: role for role, place in places.items()}
            apart = [roles.get(place, "_") for place in body.usual_places()]
            apart = ["_" if role in ("time", "node", "relation_label") else role for role in apart]
            merged = ["_" if role.endswith("_type") else role for role in apart]
            name, (one, other) = worded["id"][0], worded["type"][:2]
            raise UserError(
                f"{body.table.path}: {shown(name)} has the types {shown(one)} and {shown(other)}. "
                f"For two entities, give --columns {','.join(apart)}; for one, --columns "
                f"{','.join(merged)}."
            )
