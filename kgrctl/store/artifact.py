"""An artifact: a folder of HDF5 and Arrow files, described and vouched for by its manifest."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UserError
from .migrations import FORMAT, check_format

MANIFEST = "manifest.json"
HISTORY = "history.arrow"  # holds timings, so it takes no part in the id
INDEXES = "indexes"  # the workspace's folder for what `indexes` keeps
_DIGESTS: ContextVar[dict[object, str]] = ContextVar("digests")
FIELDS = {
    **dict.fromkeys(["id", "stage", "kind", "created", "device"], str),
    **dict.fromkeys(["config", "inputs", "results", "libraries", "request", "files"], dict),
    "version": int,
    "seconds": float,
}


def digest(value: Any) -> str:
    """A short hash of canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A command reads a file once to hash it, however often it asks, unless the file changes."""
    stat = path.stat()
    key = stat.st_dev, stat.st_ino or path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    known = _DIGESTS.get({})
    if key not in known:
        with path.open("rb") as file:
            known[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return known[key]


@contextmanager
def remembering_digests() -> Iterator[None]:
    """The span of one command. Clocks are too coarse to trust a file's times for longer."""
    token = _DIGESTS.set(_DIGESTS.get({}))
    try:
        yield
    finally:
        _DIGESTS.reset(token)


class Damaged(UserError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(
            f"Artifact {path.name} is damaged: {problem}. Rerun the command that made it "
            f"with --force, or remove it: kgrctl rm {path.name}"
        )


@dataclass(frozen=True)
class Artifact:
    path: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Artifact:
        """Read the manifest. `verified` also checks the files."""
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            check_format(manifest["format"], path)
            intact = manifest.pop("checksum") == digest(manifest)
            intact &= all(isinstance(manifest[key], kind) for key, kind in FIELDS.items())
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            raise Damaged(path, f"{MANIFEST} is missing or unreadable") from None
        if not intact:
            raise Damaged(path, f"{MANIFEST} was changed")
        return cls(path, manifest)

    @classmethod
    def seal(cls, folder: Path, record: dict[str, Any]) -> Artifact:
        """Write the manifest of a finished folder and flush everything to disk."""
        files = {path.name: file_digest(path) for path in sorted(folder.iterdir())}
        record = record | {"files": files}
        manifest = {"format": FORMAT, "id": cls.identity(record), **record}
        manifest = json.loads(json.dumps(manifest, allow_nan=False))
        text = json.dumps({**manifest, "checksum": digest(manifest)}, indent=2)
        (folder / MANIFEST).write_text(text, encoding="utf-8")
        for path in folder.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        return cls(folder, manifest)

    @staticmethod
    def identity(record: dict[str, Any]) -> str:
        """A record may say what `identifies` it, in place of the options that it was made with."""
        content = {name: value for name, value in record["files"].items() if name != HISTORY}
        how = record.get("identifies", record["config"])
        return digest([record["stage"], record["version"], how, record["inputs"], content])

    def verified(self) -> Artifact:
        for name, expected in self.manifest["files"].items():
            if not (self.path / name).is_file():
                raise Damaged(self.path, f"{name} is missing")
            if file_digest(self.path / name) != expected:
                raise Damaged(self.path, f"{name} does not match its checksum")
        return self

    @property
    def id(self) -> str:
        return self.manifest["id"]

    @property
    def stage(self) -> str:
        return self.manifest["stage"]

    @property
    def kind(self) -> str:
        return self.manifest["kind"]

    @property
    def config(self) -> dict[str, Any]:
        return self.manifest["config"]

    @property
    def inputs(self) -> dict[str, str]:
        """The id of each input, by role."""
        return self.manifest["inputs"]

    @property
    def results(self) -> dict[str, Any]:
        return self.manifest["results"]

    def input(self, role: str) -> Artifact:
        """One of the artifacts that this one was made from."""
        return Artifact.open(self.path.with_name(self.inputs[role])).verified()

    def lineage(self) -> dict[str, Artifact]:
        """This and all that it was made from, by id, each after its inputs. None is verified."""
        found: dict[str, Artifact] = {}
        waiting = [self]
        while waiting:
            if used := next((x for x in waiting[-1].inputs.values() if x not in found), None):
                if used in (artifact.id for artifact in waiting):
                    raise Damaged(self.path, "it is among its own inputs")
                waiting.append(Artifact.open(self.path.with_name(used)))
            else:
                last = waiting.pop()
                found[last.id] = last
        return found

    @property
    def graph(self) -> str:
        """A hash of a dataset's names and split triples, whatever its attributes."""
        return self.results["graph"]

    def made_from(self, data: Artifact) -> bool:
        """Whether this was made from that dataset, or from another with the same graph."""
        return Artifact.open(self.path.with_name(self.inputs["data"])).graph == data.graph
