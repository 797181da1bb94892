"""A model and all that it was made from, as a zip file of their artifact folders."""

from __future__ import annotations

import json
import re
import shutil
import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from kgrctl import Artifact, UserError, Workspace
from kgrctl.stage import Values, find_stage
from kgrctl.store import digest
from kgrctl.store.artifact import FORMAT, MANIFEST, Damaged, check_format
from kgrctl.store.names import ID, Names, check_name
from kgrctl.store.workspace import replace_file
from kgrctl.writing import check_new

INDEX = "kgrctl.json"
MEMBER = re.compile(rf"{ID.pattern}/\w[\w.-]*")


def write_model(workspace: Workspace, model: Artifact, path: Path) -> str:
    check_new(path)
    names, data = workspace.names(), model.inputs["data"]
    own = [name for name, found in names.artifacts.get(data, {}).items() if found == model.id]
    datasets = [name for name, history in names.datasets.items() if data in history]
    index = {"format": FORMAT, "id": model.id, "name": own[0] if own else "model"}
    index |= {"data": datasets[0] if datasets else "data"}

    def write(partial: Path) -> None:
        with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as bundle:
            bundle.writestr(INDEX, json.dumps(index))
            for artifact in lineage(model).values():
                for name in (MANIFEST, *artifact.manifest["files"]):
                    bundle.write(artifact.path / name, f"{artifact.id}/{name}")

    replace_file(path, write)
    return "the model, with every triple of its dataset,"


def lineage(artifact: Artifact) -> dict[str, Artifact]:
    """An artifact and its ancestors by id, each after its inputs."""
    found: dict[str, Artifact] = {}
    for role in artifact.inputs:
        found |= lineage(artifact.input(role))
    return found | {artifact.id: artifact}


def read_model(workspace: Workspace, file: Path, name: str | None, data: str | None) -> Values:
    with workspace.building(digest(["import", str(file.resolve())])) as folder:
        try:
            index = _unpack(file, folder)
            model = Artifact.open(folder / ID.fullmatch(index["id"])[0]).verified()  # type: ignore[index]
            parts, dataset = lineage(model), model.input("data")
            name, data = check_name(name or index["name"]), check_name(data or index["data"])
        except (BadZipFile, zlib.error, Damaged, KeyError, TypeError, ValueError, RecursionError):
            raise UserError(f"{file} is damaged, or is not from kgrctl export model.") from None
        for part in parts.values():
            find_stage(part.stage)  # it may come from a plug-in that is missing here
        own = _home(workspace, data, dataset)
        if workspace.names().artifacts.get(own, {}).get(name, model.id) != model.id:
            raise UserError(f"{data}/{name} names another artifact here. Give --name.")
        for part in parts.values():
            if not workspace.has(part.id):
                workspace.commit(part, None)

    def point(names: Names) -> None:
        names.point(data, own, None)
        names.point(name, model.id, own)

    workspace.rename(point)
    return {"name": name, "data": data, "id": model.id, "path": str(workspace.open(model.id).path)}


def _unpack(file: Path, folder: Path) -> Values:
    with ZipFile(file) as bundle:
        index = json.loads(bundle.read(INDEX))
        check_format(index["format"], file)
        members = list(filter(MEMBER.fullmatch, bundle.namelist()))
        if sum(bundle.getinfo(name).file_size for name in members) > shutil.disk_usage(folder).free:
            raise UserError(f"There is no room for {file} in the workspace.")
        bundle.extractall(folder, members)
    for path in folder.iterdir():
        found = Artifact.open(path)
        listed = {MANIFEST, *found.manifest["files"]} == {file.name for file in path.iterdir()}
        inside = all(map(ID.fullmatch, found.inputs.values()))
        if not (listed and inside and found.id == path.name == found.identity(found.manifest)):
            raise Damaged(path, "it is not what its id says")
    return index


def _home(workspace: Workspace, name: str, dataset: Artifact) -> str:
    """The dataset that is to bear the name. An import moves no name to another graph."""
    if current := workspace.names().dataset(name):
        if workspace.open(current).results["graph"] != dataset.results["graph"]:
            raise UserError(f"{name} names another dataset here. Give --data with a new name.")
        return current
    locate = find_stage("prep").locate
    if locate and name != dataset.results["benchmark"]:
        locate(str(dataset.path / MANIFEST), {}, name)  # refuses a registered name
    return dataset.id
