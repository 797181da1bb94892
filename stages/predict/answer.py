"""Check a request and read its files, then put it to a model."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from kgrctl.answering import Model
from kgrctl.cli import Report
from kgrctl.errors import UserError
from kgrctl.reading.config import ROLES, ReadingConfig
from kgrctl.reading.files import read_table
from kgrctl.reading.triples import read_triples
from kgrctl.writing import check_new

from . import Request
from .present import OUTPUTS, report

USAGE = "Give --relation with --head or --tail (or both); or --queries FILE; or --missing."


def prepare(request: Request) -> Callable[[Model], Report]:
    """Whatever is wrong with the request itself is found before a model is loaded."""
    single = request.head is not None or request.tail is not None
    if single + bool(request.queries) + request.missing != 1:
        raise UserError(USAGE)
    if (single and request.relation is None) or (request.queries and request.relation):
        raise UserError(USAGE)
    if request.output:
        check_new(request.output, OUTPUTS)
        if request.output.suffix.lower() == ".svg" and not request.explain:
            raise UserError("A drawing shows the paths behind the answers. Add --explain.")
    reading = ReadingConfig(encoding=request.encoding)
    rows = pl.DataFrame(
        [(request.head, request.relation, request.tail)],
        dict.fromkeys(ROLES, pl.String),
        orient="row",
    )
    if request.queries:
        rows = read_triples(read_table(request.queries, reading), reading, blanks=True)
        rows = rows.with_columns(pl.col("head", "tail").replace("?", None))
    whole = not request.missing and not rows["head"].null_count() + rows["tail"].null_count()
    if (request.candidates or request.include_known) and (whole or request.missing):
        raise UserError("--candidates and --include-known apply to queries with an open end.")
    candidates = _candidates(request.candidates, reading) if request.candidates else None
    options: dict[str, Any] = {"explain": request.explain, "paths": request.paths}

    def answer(model: Model) -> Report:
        if request.missing:
            found = model.missing(
                request.relation, top=request.top, max_queries=request.max_queries, **options
            )
        elif whole:
            found = model.score(rows, **options)
        else:
            limits: dict[str, Any] = {
                "candidates": candidates,
                "include_known": request.include_known,
            }
            found = model.predict_many(rows, top=request.top, **limits, **options)
        return report(model, found, request.output)

    return answer


def _candidates(path: Path, reading: ReadingConfig) -> list[str]:
    separator = "comma" if ".csv" in path.name.lower() else "tab"
    table = read_table(
        path, ReadingConfig.of({"encoding": reading.encoding, "separator": separator})
    )
    if len(table.cells) != 1:
        raise UserError(f"{path} should hold one name on each line.")
    return table.rows[table.cells[0]].to_list()
