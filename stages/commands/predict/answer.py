"""Check a request and read its files, then put it to a model."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from kgrctl.cli import Report
from kgrctl.errors import UserError
from kgrctl.inference.answering import Model
from kgrctl.io.config import ROLES, ReadingConfig
from kgrctl.io.queries import read_names, read_queries
from kgrctl.io.writing import check_new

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
        rows = read_queries(request.queries, reading)
    whole = not request.missing and not rows["head"].null_count() + rows["tail"].null_count()
    if (request.candidates or request.include_known) and (whole or request.missing):
        raise UserError("--candidates and --include-known apply to queries with an open end.")
    candidates = read_names(request.candidates, reading) if request.candidates else None
    options: dict[str, Any] = {"explain": request.explain, "paths": request.paths}

    def answer(model: Model) -> Report:
        refused = []
        if request.missing:
            found = model.missing(
                request.relation, top=request.top, max_queries=request.max_queries, **options
            )
        elif whole:
            found = model.score(rows, **options)
        else:
            limits = request.top, candidates, request.include_known
            found = model.answer(rows, *limits, **options, likelihoods=not single)
            refused = model.impossible(rows)
        return report(model, found, request, refused)

    return answer


def read_given(request: Request, facts: Path | None, description: str | None) -> dict[str, Any]:
    """What comes with the query, as `load` takes it."""
    ends = [end for end in (request.head, request.tail) if end is not None]
    if description is not None and len(ends) != 1:
        raise UserError("--description needs exactly one of --head and --tail, which it describes.")
    return {
        "facts": read_queries(facts, ReadingConfig(encoding=request.encoding)) if facts else None,
        "descriptions": None if description is None else {ends[0]: description},
    }
