"""Tell from their names which files hold which part of a dataset, by `layouts.toml`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from kgrctl.errors import UserError
from kgrctl.io.config import ARCHIVES, FORMATS, layouts, uncompressed


@dataclass
class Files:
    parts: dict[str, list[Path]]
    unused: list[str] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)  # flags that the layout implies


def is_archive(path: Path) -> bool:
    return uncompressed(path).suffix in ARCHIVES and path.is_file()


def sort_sources(paths: Sequence[Path]) -> Files:
    """A folder's files; or files given one by one, which are edges unless named as splits."""
    if len(paths) == 1:
        return sort_folder(paths[0]) if paths[0].is_dir() else Files({"train": list(paths)})
    parts: dict[str, list[Path]] = {"train": []}
    for path in paths:
        if path.is_dir() or is_archive(path):
            raise UserError(f"{path} holds a whole dataset, so give it alone.")
        part = _part(path, layouts()["folder"][0])
        parts.setdefault("train" if part in (None, "facts") else part, []).append(path)
    return _checked(Files(parts), paths[0].parent)


def sort_folder(folder: Path) -> Files:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    found = _sort([path for path in entries if not path.is_dir()], folder)
    found.unused += [f"{path.name}/" for path in entries if path.is_dir()]
    return found


def sort_archive(archive: Path, members: dict[str, Path]) -> Files:
    """The one folder in it that has a training file; or its only file of data."""
    folders: dict[PurePosixPath, list[Path]] = {}
    for name, path in sorted(members.items()):
        folders.setdefault(PurePosixPath(name).parent, []).append(path)
    homes = [folder for folder, files in folders.items() if _layout(files)]
    if len(homes) > 1:
        raise UserError(
            f"{archive} has datasets in {homes[0]} and {homes[1]}. Unpack it, and give one."
        )
    data = [path for path in members.values() if uncompressed(path).suffix in FORMATS]
    data = [
        path for path in data if uncompressed(path).stem not in ("readme", "license", "licence")
    ]
    found = (
        Files({"train": data})
        if not homes and len(data) == 1
        else _sort(folders[homes[0]] if homes else [], archive)
    )
    used = {path for paths in found.parts.values() for path in paths}
    found.unused = sorted(name for name, path in members.items() if path not in used)
    return found


def _sort(files: list[Path], where: Path) -> Files:
    if not (layout := _layout(files)):
        raise UserError(
            f"{where} has no training file, such as train.txt or edges.csv. To read several files "
            "of edges as one graph, give the files themselves."
        )
    found = Files({}, reading=layout.get("reading", {}))
    for file in files:
        if not (part := _part(file, layout)):
            found.unused.append(file.name)
        elif part in found.parts:
            raise UserError(
                f"{where} has both {found.parts[part][0].name} and {file.name}. Keep one."
            )
        else:
            found.parts[part] = [file]
    found.parts["train"] = found.parts.pop("facts", []) + found.parts.get("train", [])
    return _checked(found, where)


def _layout(files: list[Path]) -> dict[str, Any] | None:
    for layout in layouts()["folder"]:
        if any(_part(file, layout) in ("train", "facts") for file in files):
            return layout
    return None


def _part(file: Path, layout: dict[str, Any]) -> str | None:
    name = uncompressed(file)
    spellings = [name.name, *[name.stem] * (name.suffix in FORMATS)]
    for part, patterns in layout["files"].items():
        if any(fnmatchcase(text, pattern) for text in spellings for pattern in patterns):
            return part
    return None


def _checked(files: Files, where: Path) -> Files:
    if ("ind_train" in files.parts) != bool(files.parts.keys() & {"ind_valid", "ind_test"}):
        raise UserError(f"{where}: an inductive split needs both ind_train and ind_test.")
    return files
