"""A model and all that it was made from, as a zip file of their artifact folders."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from kgrctl import Artifact, UserError, Workspace
from kgrctl.io.streams import Meter, readable
from kgrctl.io.writing import check_new
from kgrctl.stage import Values, find_stage
from kgrctl.store import digest
from kgrctl.store.artifact import MANIFEST, Damaged
from kgrctl.store.migrations import FORMAT, check_format
from kgrctl.store.names import ID, Names, check_name
from kgrctl.store.workspace import replace_file

INDEX = "kgrctl.json"
MEMBER = re.compile(rf"{ID.pattern}/\w[\w.-]*")
LARGEST_JSON = 2**24  # the index and the manifests are read whole


def write_model(workspace: Workspace, model: Artifact, path: Path) -> str:
    check_new(path)
    names, dataset = workspace.names(), workspace.dataset_of(model)
    own = [name for name, found in names.artifacts.get(dataset.id, {}).items() if found == model.id]
    index = {"format": FORMAT, "id": model.id, "name": [*own, "model"][0], "dataset": dataset.id}
    index |= {"data": [*names.borne_by(dataset.id), "data"][0]}
    parts = lineage(model, dataset).values()

    def write(partial: Path) -> None:
        with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as bundle:
            bundle.writestr(INDEX, json.dumps(index))
            for artifact in parts:
                for name in (MANIFEST, *artifact.manifest["files"]):
                    bundle.write(artifact.path / name, f"{artifact.id}/{name}")

    replace_file(path, write)
    graphs = len({part.graph for part in parts if part.kind == "dataset"})
    which = "its dataset" if graphs == 1 else f"the {graphs} datasets that it was trained on"
    return f"the model, with every triple of {which},"


def lineage(model: Artifact, dataset: Artifact) -> dict[str, Artifact]:
    """Both, and their ancestors, by id and each after its inputs."""
    return {key: each.verified() for key, each in (model.lineage() | dataset.lineage()).items()}


def read_model(workspace: Workspace, file: Path, name: str | None, data: str | None) -> Values:
    with workspace.scratch.building(digest(["import", str(file.resolve())])) as folder:
        with readable(file), _intact(file):
            index = _unpack(file, folder)
            model = _member(folder, index["id"], "model")
            dataset = _member(folder, index.get("dataset", model.inputs["data"]), "dataset")
            if not model.made_from(dataset):
                raise ValueError
            parts, benchmark = lineage(model, dataset), dataset.results["benchmark"]
            name, data = check_name(name or index["name"]), check_name(data or index["data"])
        for part in parts.values():
            find_stage(part.stage)  # it may come from a plug-in that is missing here
        own = _home(workspace, data, dataset, benchmark)
        if workspace.names().artifacts.get(own, {}).get(name, model.id) != model.id:
            raise UserError(f"{data}/{name} names another artifact here. Give --name.")
        for part in parts.values():
            workspace.commit(part, None)

    def point(names: Names) -> None:
        names.point(data, own, None)
        names.point(name, model.id, own)

    workspace.rename(point)
    return {"name": name, "data": data, "id": model.id, "path": str(workspace.open(model.id).path)}


@contextmanager
def _intact(file: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, Damaged, KeyError, TypeError, ValueError, RecursionError):
        raise UserError(f"{file} is damaged, or is not from kgrctl export model.") from None


def _member(folder: Path, artifact_id: str, kind: str) -> Artifact:
    if not ID.fullmatch(artifact_id) or (found := Artifact.open(folder / artifact_id)).kind != kind:
        raise ValueError
    return found.verified()


def _unpack(file: Path, folder: Path) -> Values:
    with ZipFile(file) as bundle:
        members = [info for info in bundle.infolist() if MEMBER.fullmatch(info.filename)]
        # zipfile never gives more of a member than its declared size.
        described = [bundle.getinfo(INDEX), *(x for x in members if x.filename.endswith(MANIFEST))]
        if any(info.file_size > LARGEST_JSON for info in described):
            raise ValueError
        with bundle.open(INDEX) as stream:
            index = json.loads(stream.read(LARGEST_JSON))
        check_format(index["format"], file)
        Meter(file).add(size := sum(info.file_size for info in members))
        if size > shutil.disk_usage(folder).free:
            raise UserError(f"There is no room for {file} in the workspace.")
        bundle.extractall(folder, members)
    for path in folder.iterdir():
        found = Artifact.open(path)
        listed = {MANIFEST, *found.manifest["files"]} == {file.name for file in path.iterdir()}
        inside = all(map(ID.fullmatch, found.inputs.values()))
        if not (listed and inside and found.id == path.name == found.identity(found.manifest)):
            raise Damaged(path, "it is not what its id says")
    return index


def _home(workspace: Workspace, name: str, dataset: Artifact, benchmark: str | None) -> str:
    """The dataset that is to bear the name. An import moves no name to another graph."""
    if current := workspace.names().dataset(name):
        if current != dataset.id and workspace.open(current).graph != dataset.graph:
            raise UserError(f"{name} names another dataset here. Give --data with a new name.")
        return current
    locate = find_stage("prep").locate
    if locate and name != benchmark:
        locate([str(dataset.path / MANIFEST)], {}, name)  # refuses a registered name
    return dataset.id
