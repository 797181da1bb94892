"""`kgrctl export` and `import`: results for other programs, and models for other workspaces."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kgrctl import UserError, Workspace
from kgrctl.cli import Report
from kgrctl.cli.manage import REFERENCE
from kgrctl.cli.output import plain
from kgrctl.stage import call


class What(StrEnum):
    model = "model"
    embeddings = "embeddings"
    rules = "rules"
    tensorboard = "tensorboard"


def export(
    workspace: Workspace,
    what: Annotated[What, Argument()],
    reference: Annotated[str, Argument(help=f"A model: {REFERENCE}")],
    path: Annotated[
        Path,
        Argument(help="A new file; a .parquet, .arrow, .tsv or .csv for tables; a log folder."),
    ],
) -> Report:
    """Write a model as one file, its embeddings, its rules, or its history for TensorBoard."""
    model = workspace.open(workspace.resolve(reference)).verified()
    if model.kind != "model":
        raise UserError(f"{reference!r} is not a model: it was made by {model.stage}.")
    module = "bundle" if what == What.model else "tables"
    said = call(f"{__name__}.{module}:write_{what}", workspace, model, path)
    return Report({"id": model.id, "output": str(path)}, plain(f"Wrote {said} to {path}."))


def import_model(
    workspace: Workspace,
    file: Annotated[Path, Argument(help="A file from kgrctl export model.")],
    name: Annotated[str | None, Option(help="What to call the model.")] = None,
    data: Annotated[str | None, Option(help="What to call its dataset.")] = None,
) -> Report:
    """Add an exported model, and the dataset that it was trained on, to the workspace."""
    from .bundle import read_model

    found = read_model(workspace, file, name, data)
    return Report(found, plain(f"Imported {found['data']}/{found['name']}  {found['id']}"))
