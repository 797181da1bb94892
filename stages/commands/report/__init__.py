"""`kgrctl report`: one page about a dataset and its models. It evaluates, but never trains."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from kgrctl import Workspace
from kgrctl.cli import Report
from kgrctl.pipeline.request import listed


class Split(StrEnum):
    test = "test"
    valid = "valid"


class Tables(StrEnum):
    csv = "csv"
    arrow = "arrow"


def report(
    workspace: Workspace,
    data: Annotated[str, Option(help="A prepared or registered name, or a path.")],
    model: Annotated[
        list[str] | None, Option(help="Repeat it, or use commas. [default: all of the dataset's]")
    ] = None,
    split: Annotated[Split, Option(help="The triples to rank.")] = Split.test,
    output: Annotated[
        Path | None,
        Option(
            help="An .html file; its tables go to a folder beside it. [default: in the workspace]"
        ),
    ] = None,
    tables: Annotated[Tables, Option(help="The tables' format.")] = Tables.csv,
    explained: Annotated[
        int, Option(min=0, help="Queries explained for each model's heatmap and drawings.")
    ] = 200,
    gpus: Annotated[int | None, Option(help="0 is the CPU.")] = None,
) -> Report:
    """Write one HTML page of metrics, curves, breakdowns, rules and reasoning paths."""
    from .page import publish
    from .study import Study

    names = listed(model or [])
    return publish(
        Study(workspace, data, names, split.value, gpus), output, tables.value, explained
    )
