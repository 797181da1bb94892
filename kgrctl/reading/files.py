"""Read a file as a table of text cells, each row with its line number."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from ..errors import UserError
from .config import ReadingConfig, uncompressed

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}
_DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


@dataclass(frozen=True)
class Table:
    """A "line" column, then trimmed cells; empty ones are null. No row or column is all empty."""

    path: Path
    rows: pl.DataFrame
    separator: str | None = None  # of a text file
    named: bool = False  # the columns bear the file's own names, so no row is a header
    literals: int = 0  # RDF statements that were left out

    @property
    def cells(self) -> list[str]:
        return self.rows.columns[1:]

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.path}, {'line' if self.separator else 'row'} {line}: {problem}")


def read_table(
    path: Path, config: ReadingConfig, fields: int = 3, *, verbatim: bool = False
) -> Table:
    """`fields` is the fewest that a row should have; it helps to tell the separator.

    Unless `verbatim`, spellings that look the same become the same: see `canonical`.
    """
    try:
        content = _DECOMPRESS.get(path.suffix.lower(), bytes)(path.read_bytes())
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise UserError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    suffix = uncompressed(path).suffix
    if suffix in (".nt", ".ttl"):
        return _rdf(path, content, suffix)
    if suffix in (".parquet", ".arrow", ".feather"):
        return _columnar(path, content, suffix)
    text = _decode(path, content, config.encoding)
    text = text if verbatim else canonical(text)
    separator = config.separator or _separator(path, text, fields)
    # In TSV a quote is an ordinary character, unless every cell stands in quotes.
    plain = separator == "tab" and not re.fullmatch(r'(?:\s*+"(?:[^"]|"")*+")++\s*+', text)
    if plain:
        rows = pl.DataFrame({"cells": text.split("\n")}).with_row_index("line", 1)
    else:
        rows = _quoted(path, text, SEPARATORS[separator])
    split = pl.col("cells").str.split("\t" if plain else "\0")
    rows = rows.with_columns(split)
    width = rows.select(pl.col("cells").list.len().max()).item() or 0
    cells = (pl.col("cells").list.get(i, null_on_oob=True).alias(str(i)) for i in range(width))
    return Table(path, _trimmed(rows.select("line", *cells)), separator)


def canonical(text: str) -> str:
    """Accents composed (NFC), and no-break spaces as plain ones."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _decode(path: Path, content: bytes, encoding: str) -> str:
    advice = "Save it as UTF-8 text, or name its encoding: --encoding utf-16, or cp1252."
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{path}, line {line}: not valid {encoding}. {advice}") from None
    if "\0" in text:
        raise UserError(f"{path} holds NUL characters, so it is not {encoding} text. {advice}")
    return text.replace("\ufeff", "")


def _separator(path: Path, text: str, fields: int) -> str:
    """The separator that gives enough fields on the most of the first lines. Tab wins a draw."""
    lines = list(islice(filter(str.strip, text[: 2**16].split("\n")), 50))
    votes = {"tab": sum(line.count("\t") >= fields - 1 for line in lines)}
    for name in ("comma", "semicolon"):
        rows = (next(csv.reader([line], delimiter=SEPARATORS[name])) for line in lines)
        votes[name] = sum(len(row) >= fields for row in rows)
    best = max(votes, key=lambda name: votes[name])
    tabbed = sum("\t" in line for line in lines) >= votes[best]
    if not votes[best] and uncompressed(path).suffix == ".csv":
        return "comma"
    if tabbed:
        return "tab"
    if votes["comma"] == votes["semicolon"]:
        raise UserError(f"{path} could be separated by commas or semicolons. Give --separator.")
    return best


def _quoted(path: Path, text: str, separator: str) -> pl.DataFrame:
    """Rows of a CSV file, their cells joined by NUL. Polars would misread `a, "b, c"`."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    lines, rows = [1], []
    try:
        for row in reader:
            rows.append("\0".join(row))
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise UserError(f"{path}, line {lines[-1]}: a quote is misplaced ({error}).") from None
    return pl.DataFrame({"line": lines[:-1], "cells": rows}, {"line": pl.Int64, "cells": pl.String})


def _columnar(path: Path, content: bytes, suffix: str) -> Table:
    try:
        frame = (pl.read_parquet if suffix == ".parquet" else pl.read_ipc)(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    flat = [
        name for name, kind in frame.schema.items() if not kind.is_nested() and kind != pl.Binary
    ]
    columns = [frame[name].cast(pl.String).alias(f" {name}") for name in flat]
    for i, column in enumerate(columns):
        unusual = column.filter(column.str.len_bytes() > column.str.len_chars()).unique()
        columns[i] = column.replace(unusual, pl.Series(map(canonical, unusual), dtype=pl.String))
    frame = pl.DataFrame(columns)
    return Table(path, _trimmed(frame.with_row_index("line", 1)), named=True)


def _rdf(path: Path, content: bytes, suffix: str) -> Table:
    import pyoxigraph as ox

    blanks: dict[str, str] = {}

    def name(term: ox.NamedNode | ox.BlankNode) -> str:
        if isinstance(term, ox.NamedNode):
            return term.value
        if suffix == ".nt":
            return str(term)
        # Turtle's anonymous nodes get random ids; numbering them makes a file's graph repeatable.
        return blanks.setdefault(term.value, f"_:{uncompressed(path).stem}-{len(blanks)}")

    triples, literals, nodes = [], 0, (ox.NamedNode, ox.BlankNode)
    kind = ox.RdfFormat.N_TRIPLES if suffix == ".nt" else ox.RdfFormat.TURTLE
    try:
        for quad in ox.parse(content.removeprefix(b"\xef\xbb\xbf"), kind):
            if isinstance(quad.subject, nodes) and isinstance(quad.object, nodes):
                triples.append((name(quad.subject), quad.predicate.value, name(quad.object)))
            else:
                literals += 1
    except SyntaxError as error:
        raise UserError(f"{path}: {error.msg}") from None
    schema = dict.fromkeys([" head", " relation", " tail"], pl.String)
    rows = pl.DataFrame(triples, schema, orient="row").with_row_index("line", 1)
    return Table(path, rows, named=True, literals=literals)


def _trimmed(rows: pl.DataFrame) -> pl.DataFrame:
    cells = [column.str.strip_chars().replace("", None) for column in rows.get_columns()[1:]]
    cells = [column for column in cells if column.null_count() < len(column)]
    rows = pl.DataFrame([rows["line"], *cells])
    return (
        rows.filter(pl.any_horizontal(pl.exclude("line").is_not_null())) if cells else rows.clear()
    )
