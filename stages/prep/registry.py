"""The datasets known by name: ours, and those in the user's own datasets.toml."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from kgrctl.config import read_toml
from kgrctl.errors import UserError
from kgrctl.store import file_digest
from kgrctl.store.names import check_name

from .config import PrepConfig

Entry = dict[str, Any]
SPLITS = ("train", "valid", "test", "ind_train", "ind_valid", "ind_test")
READING = ("columns", "header", "separator", "encoding")
ABOUT = {"licence": str, "entities": int, "relations": int, "lines": dict, "files": list}
FILE = {"name": str, "url": str, "sha256": str, "split": str, "members": dict}


@cache
def published() -> dict[str, Entry]:
    """The file is beside this module in an installed package, and at the top of a checkout."""
    installed = Path(__file__).with_name("datasets.toml")
    return read_toml(installed if installed.exists() else installed.parents[2] / installed.name)


def _own() -> tuple[Path, dict[str, Any]]:
    """The user's file, $KGRCTL_DATASETS or else any ./datasets.toml, and its unchecked entries."""
    named = os.environ.get("KGRCTL_DATASETS")
    path = Path(named or "datasets.toml").expanduser()
    return path, read_toml(path) if named or path.is_file() else {}


def known() -> list[str]:
    return list(published() | _own()[1])


def entry_of(name: str) -> Entry:
    path, own = _own()
    if own.get(name) in (None, published().get(name)):
        return published()[name]
    try:
        return _checked(name, own[name], path.resolve().parent)
    except UserError as error:
        raise UserError(f"{path}, [{name}]: {error}") from None


def local_digests(entry: Entry) -> list[str]:
    """Files on this machine can change without their entry changing."""
    paths = [Path(file["url"]) for file in entry["files"] if "://" not in file["url"]]
    return [file_digest(path) for path in paths]


def _checked(name: str, entry: Any, folder: Path) -> Entry:
    if check_name(name) in published() or "@" in name:
        raise UserError("the name is a published dataset's, or holds an @. Choose another.")
    _typed(entry, ABOUT | dict.fromkeys(READING, object), "files")
    PrepConfig.of({key: entry[key] for key in READING if key in entry})
    _typed({"train": 0} | entry.get("lines", {}), dict.fromkeys(SPLITS, int), "train")
    files = [_file(file, folder) for file in entry["files"]]
    splits = {split for file in files for split in file.get("members", [file.get("split")])}
    if "train" not in splits or not splits <= set(SPLITS):
        raise UserError(f"the splits must include train, and be among {', '.join(SPLITS)}.")
    if len({file["name"] for file in files}) < len(files):
        raise UserError("two files have one name. Give each a name of its own.")
    return entry | {"files": files}


def _file(file: Any, folder: Path) -> Entry:
    _typed(file, FILE, "url")
    if ("split" in file) == ("members" in file):
        raise UserError("each file needs either split or members.")
    url = file["url"].removeprefix("file://")
    name = file.get("name", url.partition("?")[0].rpartition("/")[2])
    if not re.fullmatch(r"[^/\\]*[^/\\.]", name):
        raise UserError(f"{name!r} is not a plain file name. Give the file a name.")
    url = url if "://" in url else str(folder / Path(url).expanduser())
    return file | {"name": name, "url": url}


def _typed(table: Any, kinds: dict[str, Any], needed: str) -> None:
    if not isinstance(table, dict) or needed not in table:
        raise UserError(f"a table with {needed!r} was expected.")
    for key, value in table.items():
        if key not in kinds:
            raise UserError(f"unknown key {key!r}. Known: {', '.join(kinds)}.")
        if not isinstance(value, kinds[key]):
            raise UserError(f"{key} cannot be {value!r}.")
