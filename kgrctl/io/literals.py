"""Tell a literal from an entity, in the text formats that hold both as tails."""

from __future__ import annotations

import polars as pl

from .attributes import XSD
from .body import Body
from .config import layouts
from .layout import Layout
from .table import LITERAL
from .text import TextTable

_TAIL = pl.col("tail")


def marked_tail(body: Body, layout: Layout) -> pl.Expr | None:
    """The tail, with literals marked as `table.LITERAL` describes; None if the file has none."""
    if body.table.statements:
        return _TAIL
    if not isinstance(body.table, TextTable) or "relation" not in layout.places:
        return None
    heads, relations = (body.sample(layout.places[role]) for role in ("head", "relation"))
    iris = all(name.startswith(("http://", "https://", "urn:", "_:")) for name in heads + relations)
    if layout.literals == "sparql" and iris:  # SPARQL's CSV writes a literal as bare text
        is_iri = _TAIL.str.contains(r"^([a-zA-Z][\w+.-]*|_):\S+$")
        return pl.when(is_iri).then(_TAIL).otherwise(_literal(_TAIL))
    if layout.literals == "kgtk" and body.title(layout.places["relation"]) == "label":
        body.table.quotes = body.table.quotes or False  # they are how KGTK writes a string
        return _kgtk(numbers_are_ids=any(name[0].isdigit() for name in heads))
    return None


def _kgtk(numbers_are_ids: bool) -> pl.Expr:
    """KGTK writes 'text'@en, "text", ^2024-01-31T00:00:00Z/11, @lat/lon, and 1.5 with a unit."""
    textual = pl.col("relation").is_in(["label", *layouts()["predicates"]["description"]])
    measured = r"^[\^@]" if numbers_are_ids else r"^([\^@]|[-+]?\.?\d)"
    return (
        pl.when(_TAIL.str.contains(r"^'.*'@[\w-]+$"))
        .then(_literal(_TAIL.str.extract(r"^'(.*)'"), _TAIL.str.extract(r"(@[\w-]+)$")))
        .when(textual | _TAIL.str.contains(r'^".*"$'))
        .then(_literal(_TAIL.str.strip_chars('"'), pl.lit(f"{XSD}string")))
        .when(_TAIL.str.contains(measured))
        .then(_literal(_TAIL.str.replace_all(r"^\^|/\d+$|[\[A-DF-Z][^:]*\d\]?$", "")))
        .otherwise(_TAIL)
    )


def _literal(text: pl.Expr, tag: pl.Expr | None = None) -> pl.Expr:
    return pl.concat_str(pl.lit(LITERAL), pl.lit("") if tag is None else tag, pl.lit(LITERAL), text)
