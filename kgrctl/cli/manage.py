"""Commands that look after a workspace: ls, show and rm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ..errors import UserError
from ..store import Artifact, Workspace
from .output import Report, describe, plain, table

REFERENCE = "DATASET, DATASET/NAME, a NAME that only one dataset has, or an id."
PREVIEW_ROWS = 20


def ls(workspace: Workspace) -> Report:
    """List the artifacts in the workspace."""
    names = _names(workspace)
    entries: list[dict[str, Any]] = []
    for artifact_id in workspace.ids():
        entry: dict[str, Any] = {"names": names.get(artifact_id, []), "id": artifact_id}
        try:
            artifact = workspace.open(artifact_id)
            entry |= {key: artifact.manifest[key] for key in ("stage", "created", "results")}
        except UserError:
            entry |= {"stage": "(damaged)", "created": "", "results": {}}
        size = sum(file.stat().st_size for file in (workspace.artifacts / artifact_id).iterdir())
        entries.append(entry | {"bytes": size})
    entries.sort(key=lambda entry: entry["created"])
    rows = [
        (
            *(entry[key] for key in ("names", "id", "stage")),
            entry["created"][:16].replace("T", " "),
            round(entry["bytes"] / 1e6, 1),
            entry["results"].get("mrr", entry["results"].get("valid_mrr")),
        )
        for entry in entries
    ]
    text = table([("name", "id", "stage", "created (UTC)", "MB", "MRR"), *rows])
    text = text if rows else plain(f"{workspace.root} is empty.")
    if (unfinished := workspace.scratch.size()) > 1e5:
        text += (
            f"\n\nUnfinished runs hold {unfinished / 1e6:.1f} MB. kgrctl rm --unfinished frees it."
        )
    return Report({"artifacts": entries}, text)


def show(
    workspace: Workspace,
    reference: Annotated[str, typer.Argument(help=REFERENCE)],
    rows: Annotated[int, typer.Option(min=0, help="Rows of its main table.")] = PREVIEW_ROWS,
) -> Report:
    """Show an artifact's results, config and lineage."""
    artifact, names = workspace.open(workspace.resolve(reference)).verified(), _names(workspace)
    lineage: list[dict[str, Any]] = [
        {"depth": depth, "role": role, "id": a.id, "stage": a.stage, "names": names.get(a.id, [])}
        for depth, role, a in _ancestors(artifact, 0)
    ]
    about = {"names": names.get(artifact.id, []), "path": str(artifact.path)}
    keys = "id", "stage", "created", "seconds", "device", "libraries"
    sections = {
        "Artifact": table([*about.items(), *((key, artifact.manifest[key]) for key in keys)]),
        "Results": describe(artifact.results),
        "Config": table(artifact.config.items()),
        "Made from": table(
            ("  " * x["depth"] + x["role"], x["names"], x["id"], x["stage"]) for x in lineage
        ),
    }
    data = about | artifact.manifest | {"lineage": lineage}
    for name in ("rules", "history"):
        if f"{name}.arrow" in artifact.manifest["files"] and rows:
            import polars as pl

            frame = pl.read_ipc(artifact.path / f"{name}.arrow").head(rows)
            data[name], sections[name.title()] = (
                frame.to_dicts(),
                table([frame.columns, *frame.rows()]),
            )
    return Report(data, "\n\n".join(f"{title}\n{text}" for title, text in sections.items() if text))


def rm(
    workspace: Workspace,
    references: Annotated[list[str] | None, typer.Argument(help=REFERENCE)] = None,
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Also remove what was made from them.")
    ] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Drop the checkpoints of interrupted runs.")
    ] = False,
) -> Report:
    """Remove artifacts, under all their names."""
    if not references and not unfinished:
        raise UserError("Name what to remove, or give --unfinished.")
    doomed, names = list(dict.fromkeys(map(workspace.resolve, references or []))), _names(workspace)
    asked, inputs = len(doomed), {}
    for artifact_id in workspace.ids():
        try:
            inputs[artifact_id] = set(workspace.open(artifact_id).inputs.values())
        except UserError:
            continue
    for dataset, named in workspace.names().artifacts.items():  # names outlast new attributes
        for artifact_id in inputs.keys() & named.values() if dataset in names else ():
            inputs[artifact_id].add(dataset)
    for artifact_id in doomed:  # the list grows as dependants are found
        doomed += [i for i, used in inputs.items() if artifact_id in used and i not in doomed]
    if len(doomed) > asked and not recursive:
        dependants = ", ".join(names.get(i, [i])[0] for i in doomed[asked:])
        raise UserError(
            f"These were made from it: {dependants}. Add --recursive to remove them too."
        )
    if doomed:
        workspace.remove([i for i in reversed(doomed) if workspace.has(i)])
    workspace.scratch.reclaim(progress_too=unfinished)
    text = table(("removed", i, names.get(i, [])) for i in doomed)
    return Report({"removed": doomed}, text or "Interrupted runs will start over.")


def _names(workspace: Workspace) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, artifact_id in workspace.names().current():
        found.setdefault(artifact_id, []).append(name)
    return found


def _ancestors(artifact: Artifact, depth: int) -> Iterator[tuple[int, str, Artifact]]:
    for role, artifact_id in artifact.inputs.items():
        parent = Artifact.open(artifact.path.with_name(artifact_id))
        yield depth, role, parent
        yield from _ancestors(parent, depth + 1)
