"""`kgrctl predict`: answers by name, from any model. It stores nothing."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kgrctl import Workspace
from kgrctl.cli import Report


@dataclass(frozen=True)
class Request:
    head: str | None
    relation: str | None
    tail: str | None
    queries: Path | None
    candidates: Path | None
    missing: bool
    max_queries: int
    top: int
    explain: bool
    paths: int
    include_known: bool
    encoding: str
    output: Path | None
    internals: bool


def predict(
    workspace: Workspace,
    data: Annotated[str, Option(help="A prepared or registered name, or a path.")],
    model: Annotated[str | None, Option(help="Needed only if the dataset has several.")] = None,
    head: Annotated[str | None, Option(help="Find tails for this head.")] = None,
    relation: Annotated[str | None, Option(help="The relation asked about.")] = None,
    tail: Annotated[
        str | None, Option(help="Find heads for this tail; with --head, judge the triple.")
    ] = None,
    queries: Annotated[
        Path | None, Option(help="A file of triples to judge, or of queries with ? for one end.")
    ] = None,
    candidates: Annotated[
        Path | None, Option(help="A file with one allowed answer a line.")
    ] = None,
    facts: Annotated[
        Path | None,
        Option(help="A file of a few more triples to reason over. They are not stored."),
    ] = None,
    description: Annotated[
        str | None, Option(help="Words for --head or --tail, which may then be a new entity.")
    ] = None,
    missing: Annotated[
        bool,
        Option("--missing", help="The likeliest missing facts of the graph, or of --relation."),
    ] = False,
    max_queries: Annotated[int, Option(help="Queries that --missing asks.")] = 2000,
    top: Annotated[int, Option(help="Answers for each query.")] = 10,
    explain: Annotated[
        bool, Option("--explain", help="Give the paths behind each answer.")
    ] = False,
    paths: Annotated[int, Option(help="Paths for each answer.")] = 3,
    internals: Annotated[
        bool, Option("--internals", help="With --explain, print the experts that the model chose.")
    ] = False,
    include_known: Annotated[bool, Option("--include-known", help="List known facts too.")] = False,
    graph: Annotated[
        str,
        Option(metavar="[all|train]", help="Use every known fact, or the training graph alone."),
    ] = "all",
    encoding: Annotated[
        str, Option(help="The encoding of --queries, --candidates and --facts.")
    ] = "utf-8",
    output: Annotated[
        Path | None,
        Option(
            help="Write a new .csv, .tsv, .parquet, .arrow, .json or .nt file, or draw an .svg."
        ),
    ] = None,
    gpus: Annotated[int | None, Option(help="0 is the CPU.")] = None,
    backend: Annotated[
        str | None, Option(metavar="[torch|scatter|numba|triton]", help="Kernels.")
    ] = None,
) -> Report:
    """Answer queries, judge triples or list missing facts, and say why."""
    from kgrctl.inference.answering import load

    from .answer import prepare, read_given

    asked = head, relation, tail, queries, candidates, missing, max_queries
    shown = top, explain, paths, include_known, encoding, output, internals
    request = Request(*asked, *shown)
    answer, given = prepare(request), read_given(request, facts, description)
    how: dict[str, Any] = {"graph": graph, "workspace": workspace, "gpus": gpus, "backend": backend}
    return answer(load(data, model, **given | how))
