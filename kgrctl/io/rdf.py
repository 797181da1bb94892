"""RDF and SPARQL results as tables. An IRI is its text, and a literal is marked as one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import IO, Any

import polars as pl
import pyoxigraph as ox

from ..errors import UserError
from .config import ReadingConfig, uncompressed
from .spool import Spool, Spooled
from .streams import open_bytes
from .table import LITERAL
from .text import text_blocks

# Relative IRIs keep the form they were written in, so that no name depends on the file's place.
BASE = "relative:///"
BATCH = 2**16
SYNTAXES = {".owl": "rdf", ".json": "jsonld"}  # where pyoxigraph does not know the suffix
# Lenient parsing accepts real dumps' odd IRIs and language tags, but also a lost bracket.
_BROKEN_IRI = re.compile(r"[\x00-\x20<>]")
_RANDOM_ID = re.compile(r"[0-9a-f]{20,32}")


class Terms:
    def __init__(self, spool: Spool) -> None:
        self.path, self.numbered = spool.path, dict[str, str]()

    def __call__(self, term: Any) -> str | None:
        if (kind := type(term)) is ox.NamedNode:
            if _BROKEN_IRI.search(text := term.value):
                raise SyntaxError(f"the IRI {text[:80]!r} holds a space or a bracket")
            return text.removeprefix(BASE) or "<>"
        if kind is ox.Literal:
            tag = f"@{term.language}" if term.language else term.datatype.value
            return f"{LITERAL}{tag}{LITERAL}{term.value.strip()}"
        if kind is not ox.BlankNode:  # unbound; or a triple term or a variable, which is no entity
            return None if term is None else LITERAL * 2
        if not _RANDOM_ID.fullmatch(term.value) or term.value in self._written:
            return f"_:{term.value}"
        # An anonymous node gets a random id. Numbering them makes a file's graph repeatable.
        stem = uncompressed(self.path).stem
        return self.numbered.setdefault(term.value, f"_:{stem}-{len(self.numbered)}")

    @cached_property
    def _written(self) -> set[str]:
        """The file's own ids that look like random ones."""
        found, rest = set[str](), ""
        with open_bytes(self.path) as stream:
            while content := stream.read(2**22).decode("latin-1"):
                found.update(
                    re.findall(r'(?:_:|nodeID=.|bnode>|")([0-9a-f]{20,32})', rest + content)
                )
                rest = content[-64:]
        return found


def statements(spool: Spool, config: ReadingConfig) -> None:
    suffix, name = uncompressed(spool.path).suffix, Terms(spool)
    syntax = ox.RdfFormat.from_extension(SYNTAXES.get(suffix, suffix[1:]))
    table = spool.start(Spooled(names=["subject", "predicate", "object"], statements=True))
    table.unit = "statement"

    def parse(content: str | IO[bytes]) -> Iterator[tuple[str | None, ...]]:
        for quad in ox.parse(content, syntax, base_iri=BASE, lenient=True):
            yield name(quad.subject), name(quad.predicate), name(quad.object)

    def by_line() -> Iterator[tuple[str | None, ...]]:
        """The parser recovers from an error only lines later, so a bad block is read again."""
        for first, block in text_blocks(spool.path, config.encoding, BATCH):
            block = block.removeprefix("\ufeff")
            try:
                yield from list(parse(block))
            except SyntaxError:
                for number, line in enumerate(block.split("\n"), first):
                    try:
                        yield from list(parse(line))
                    except SyntaxError as error:
                        if not config.skip_bad_lines:
                            reason = re.sub(r"^Parser error.*?: ", "", error.msg)
                            problem = f"{reason}. Mend it, or give --skip-bad-lines."
                            raise UserError(f"{spool.path}, line {number}: {problem}") from None
                        table.skipped += 1

    if suffix in (".nt", ".nq"):
        _store(spool, by_line())
    else:
        with open_bytes(spool.path) as stream:
            _store(spool, parse(_past_mark(stream)))


def query_results(spool: Spool, _: ReadingConfig) -> None:
    kinds = ox.QueryResultsFormat
    known = {".srx": kinds.XML, ".srj": kinds.JSON, ".json": kinds.JSON}
    kind, name = known.get(uncompressed(spool.path).suffix, kinds.TSV), Terms(spool)
    with open_bytes(spool.path) as stream:
        found = ox.parse_query_results(_past_mark(stream), kind)
        if not isinstance(found, ox.QuerySolutions):
            raise UserError(f"{spool.path} holds the answer to an ASK query, not a table.")
        names = [variable.value for variable in found.variables]
        spool.start(Spooled(names=names, statements=True))
        _store(spool, (tuple(name(row[i]) for i in range(len(names))) for row in found))


def _past_mark(stream: Any) -> IO[bytes]:
    stream.read(3 * stream.peek(3).startswith(b"\xef\xbb\xbf"))
    return stream


def _store(spool: Spool, rows: Iterable[tuple[str | None, ...]]) -> None:
    rows, done = iter(rows), 0
    try:
        while batch := list(islice(rows, BATCH)):
            columns = (pl.Series(cells, dtype=pl.String) for cells in zip(*batch, strict=True))
            spool.add(range(done + 1, done + len(batch) + 1), dict(enumerate(columns)))
            done += len(batch)
    except SyntaxError as error:
        raise UserError(f"{spool.path}: {error.msg[:300]}") from None
