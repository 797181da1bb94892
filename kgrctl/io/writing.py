"""Files that users ask for. Each arrives whole, and replaces nothing of theirs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from ..errors import UserError

if TYPE_CHECKING:
    import polars as pl

TABLES = (".csv", ".tsv", ".parquet", ".arrow")


def check_new(path: Path, suffixes: Sequence[str] = (), unless: str | None = None) -> None:
    """The path must be free, `unless` it holds an earlier output that starts with this text."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(f"{path.name!r} must end in one of {', '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}.")
    if unless and path.is_file():
        with path.open("rb") as file:
            if file.read(len(unless)) == unless.encode():
                return
    if path.exists():
        raise UserError(f"{path} exists already. Remove it, or choose another name.")


def write_table(table: pl.DataFrame, path: Path, suffix: str) -> None:
    """CSV is for spreadsheets. TSV is for programs: its cells are exact and unquoted."""
    import polars as pl

    if suffix in (".parquet", ".arrow"):
        (table.write_parquet if suffix == ".parquet" else table.write_ipc)(path)
        return
    lists = [name for name, kind in table.schema.items() if kind == pl.List]
    table = table.with_columns(pl.col(lists).cast(pl.List(pl.String)).list.join(", "))
    if suffix == ".csv":
        # An apostrophe keeps a spreadsheet from running a name as a formula.
        safe = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
        table.with_columns(safe).write_csv(path, include_bom=True)
        return
    for column in table.select(pl.col(pl.String)):
        for text in column.filter(column.str.contains(r"[\t\r\n]")).head(1):
            raise UserError(f"TSV cannot hold {text!r}, for its tab or line break. Use Parquet.")
    table.write_csv(path, separator="\t", quote_style="never")


def write_ntriples(facts: pl.DataFrame, path: Path) -> None:
    """A name that is neither an IRI nor a blank node becomes urn:kgrctl:NAME, percent-encoded."""
    import pyoxigraph as ox

    def iri(name: str) -> ox.NamedNode:
        try:
            return ox.NamedNode(name)
        except ValueError:
            return ox.NamedNode(f"urn:kgrctl:{quote(name, safe='')}")

    def node(name: str) -> ox.NamedNode | ox.BlankNode:
        try:
            return ox.BlankNode(name[2:]) if name.startswith("_:") else iri(name)
        except ValueError:
            return iri(name)

    rows = facts.select("head", "relation", "tail").unique(maintain_order=True).rows()
    triples = (ox.Triple(node(head), iri(relation), node(tail)) for head, relation, tail in rows)
    ox.serialize(triples, path, ox.RdfFormat.N_TRIPLES)
