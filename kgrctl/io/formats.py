"""Convert a file that is not delimited text, each format by its library. Run by `opening`."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from ..errors import UserError
from . import rdf
from .config import COMPRESSIONS, ReadingConfig, uncompressed
from .spool import CELLS, Spool, Spooled
from .streams import open_bytes
from .table import MOST_COLUMNS
from .text import text_blocks

# Numbers stay as they were written, so that ids such as 7.0 and 1e3 are not changed.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def parquet(spool: Spool, _: ReadingConfig) -> None:
    _columnar(spool, pl.scan_parquet(_plain_file(spool).open("rb")))


def arrow(spool: Spool, _: ReadingConfig) -> None:
    file = _plain_file(spool).open("rb", buffering=0)
    is_stream = file.read(6) != b"ARROW1"  # the two kinds share their suffixes
    file.seek(0)
    _columnar(spool, pl.read_ipc_stream(file).lazy() if is_stream else pl.scan_ipc(file))


def _columnar(spool: Spool, frame: pl.LazyFrame) -> None:
    schema = frame.collect_schema()
    table = spool.start(Spooled(names=schema.names()))
    # Vectors and structs are not even loaded.
    places = {
        name: place
        for place, (name, kind) in enumerate(schema.items())
        if not kind.is_nested() or kind == pl.List(pl.String)
    }
    table.unusable = {i: "nested" for i, name in enumerate(schema) if name not in places}
    size, start = max(1, CELLS // max(len(places), 1)), 0
    while len(rows := frame.select(pl.nth(list(places.values()))).slice(start, size).collect()):
        lines = range(start + 1, start + len(rows) + 1)
        spool.add(lines, {places[column.name]: column for column in rows})
        start += size


def workbook(spool: Spool, _: ReadingConfig) -> None:
    import fastexcel

    book = fastexcel.read_excel(_plain_file(spool))
    for name in book.sheet_names:
        spool.start(Spooled(sheet=name))
        rows = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        spool.add(range(1, len(rows) + 1), dict(enumerate(rows)))


def json_lines(spool: Spool, config: ReadingConfig) -> None:
    table = spool.start(Spooled(unit="line"))

    def records() -> Iterator[tuple[int, Any]]:
        for first, block in text_blocks(spool.path, config.encoding):
            for number, line in enumerate(block.replace("\ufeff", "").split("\n"), first):
                try:
                    if line.strip():
                        yield number, _JSON.decode(line)
                except json.JSONDecodeError as error:
                    if not config.skip_bad_lines:
                        problem = f"not JSON ({error.msg}). Mend it, or give --skip-bad-lines."
                        raise UserError(f"{spool.path}, line {number}: {problem}") from None
                    table.skipped += 1

    _records(spool, table, records())


def json_document(spool: Spool, config: ReadingConfig) -> None:
    """A list of records; or, by its keys, SPARQL results or JSON-LD."""
    with open_bytes(spool.path) as stream:
        text = stream.read().decode(config.encoding).removeprefix("\ufeff")
    try:
        document = _JSON.decode(text)
    except json.JSONDecodeError as error:
        advice = " If it holds a record on each line, call it .jsonl." * ("Extra" in error.msg)
        raise UserError(f"{spool.path}, line {error.lineno}: {error.msg}.{advice}") from None
    first = document[0] if isinstance(document, list) and document else document
    if isinstance(first, dict) and first.keys() & {"@context", "@graph", "@id"}:
        rdf.statements(spool, config)
    elif isinstance(document, dict) and {"head", "results"} <= document.keys():
        rdf.query_results(spool, config)
    elif isinstance(document, list):
        _records(spool, spool.start(Spooled(unit="record")), enumerate(document, 1))
    else:
        raise UserError(f"{spool.path} should hold a list of records, one for each edge or node.")


def _records(spool: Spool, table: Spooled, records: Iterable[tuple[int, Any]]) -> None:
    """An object's keys name its columns, and `start.id` a nested one. A list has no names."""
    places: dict[str | int, int] = {}
    lines: list[int] = []
    rows: list[dict[int, str | None]] = []

    def flush() -> None:
        columns = {i: [row.get(i) for row in rows] for i in set().union(*rows)}
        spool.add(lines, {i: pl.Series(cells, dtype=pl.String) for i, cells in columns.items()})
        lines.clear()
        rows.clear()

    def fill(row: dict[int, str | None], items: Iterable[tuple[Any, Any]]) -> None:
        for key, value in items:
            if type(value) is dict:
                fill(row, ((f"{key}.{inner}", item) for inner, item in value.items()))
                continue
            place = places.setdefault(key, len(places))
            if type(value) is list:
                table.unusable[place] = "List"
                value = "|".join(item for item in value if type(item) is str)
            row[place] = str(value).lower() if type(value) is bool else value

    kind = None
    for line, record in records:
        kind = kind or type(record)
        if type(record) is not kind or kind not in (dict, list) or len(places) > MOST_COLUMNS:
            problem = "records must all be objects with much the same keys, or all be lists."
            raise UserError(f"{spool.path}, {table.unit} {line}: {problem}")
        lines.append(line)
        rows.append({})
        fill(rows[-1], record.items() if kind is dict else enumerate(record))
        if len(rows) * len(places) > CELLS // 8:
            flush()
    flush()
    table.names = list(map(str, places)) if kind is dict else None


def _plain_file(spool: Spool) -> Path:
    """These libraries need to seek, so a compressed file is unpacked first."""
    if spool.path.suffix.lower() not in COMPRESSIONS:
        return spool.path
    copy = spool.folder / uncompressed(spool.path)
    with open_bytes(spool.path) as stream, copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


CONVERTERS = {
    "parquet": parquet,
    "arrow": arrow,
    "workbook": workbook,
    "json_lines": json_lines,
    "json": json_document,
    "rdf": rdf.statements,
    "sparql": rdf.query_results,
}


def main(kind: str, path: str, encoding: str, skip_bad_lines: bool, folder: str) -> None:
    outcome: dict[str, Any]
    try:
        spool = Spool(Path(path), Path(folder))
        CONVERTERS[kind](spool, ReadingConfig(encoding=encoding, skip_bad_lines=skip_bad_lines))
        outcome = {"tables": [asdict(table) for table in spool.tables or [Spooled()]]}
    except UserError as error:
        outcome = {"error": str(error)}
    except BaseException as error:  # libraries raise all sorts for a damaged file, panics included
        reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        outcome = {"error": f"Cannot read {path}: {reason}"}
    Path(folder, "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
