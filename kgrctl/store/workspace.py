"""A workspace: artifacts, the cache keys that lead to them, and their names.

artifacts/<id>/   finished artifacts; each arrives by one rename
keys/<key>        the id that a request produced
names.json        see `Names`
tmp/              work in progress, its locks, and checkpoints
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from ..errors import UserError, suggest
from .artifact import Artifact, check_format
from .names import ID, Names


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    """Write beside `path`, then rename over it: a reader sees the old file or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        write(partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Workspace:
    def __init__(self, root: str | Path | None = None) -> None:
        self.root = Path(root or os.environ.get("KGRCTL_HOME") or ".kgrctl").expanduser().resolve()
        if self.root.is_file():
            raise UserError(f"The workspace {self.root} is a file. Give a folder.")
        self.artifacts, self.keys, self.tmp = (self.root / x for x in ("artifacts", "keys", "tmp"))

    def names(self) -> Names:
        path = self.root / "names.json"
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored["format"], path)
            return Names(**stored)
        except FileNotFoundError:
            return Names()
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{path} is damaged. Delete it and rerun your commands: "
                "they will be cache hits, which restores their names."
            ) from None

    def rename(self, change: Callable[[Names], None]) -> None:
        """Apply a change to the names. One that changes nothing writes nothing."""
        trial = self.names()
        before = asdict(trial)
        change(trial)
        if asdict(trial) != before:
            with self._lock("names"):
                change(names := self.names())
                text = json.dumps(asdict(names), indent=2)
                replace_file(self.root / "names.json", lambda path: path.write_text(text))

    def ids(self) -> list[str]:
        return sorted(path.name for path in self.artifacts.glob("*") if ID.fullmatch(path.name))

    def has(self, artifact_id: str) -> bool:
        return bool(ID.fullmatch(artifact_id)) and (self.artifacts / artifact_id).is_dir()

    def open(self, artifact_id: str) -> Artifact:
        return Artifact.open(self.artifacts / artifact_id)

    def cached(self, key: str) -> Artifact | None:
        try:
            artifact_id = (self.keys / key).read_text(errors="replace")
        except FileNotFoundError:
            return None
        return self.open(artifact_id).verified() if self.has(artifact_id) else None

    def resolve(self, reference: str) -> str:
        """The id behind an id, DATASET, DATASET/NAME, or a NAME that only one dataset has."""
        known = dict(self.names().current())
        if self.has(reference) or reference in known:
            return known.get(reference, reference)
        matches = [name for name in known if name.endswith(f"/{reference}")]
        if len({known[name] for name in matches}) == 1:
            return known[matches[0]]
        if matches:
            raise UserError(f"{reference!r} could be {' or '.join(matches)}. Say which.")
        raise UserError(f"Nothing is called {reference!r}. {suggest(reference, known)}")

    @contextmanager
    def building(self, key: str) -> Iterator[Path]:
        """Hold the key's lock, and give an empty folder that is gone afterwards."""
        folder = self.tmp / key
        with self._lock(key):
            shutil.rmtree(folder, ignore_errors=True)  # left by a killed run
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def checkpoint(self, key: str) -> Path:
        return self.tmp / f"{key}.h5"

    def commit(self, sealed: Artifact, key: str | None) -> Artifact:
        """Move a sealed folder into place. It replaces one with its id, which may be damaged."""
        with self._lock("names"):
            self.artifacts.mkdir(exist_ok=True)
            if self.has(sealed.id):
                for path in list(sealed.path.iterdir()):
                    path.replace(self.artifacts / sealed.id / path.name)
            else:
                sealed.path.rename(self.artifacts / sealed.id)
            if key:
                self.keys.mkdir(exist_ok=True)
                replace_file(self.keys / key, lambda path: path.write_text(sealed.id))
        return self.open(sealed.id)

    def remove(self, ids: list[str]) -> None:
        self.rename(lambda names: names.forget(set(ids)))
        for artifact_id in ids:
            with self.building(artifact_id) as trash:
                (self.artifacts / artifact_id).rename(trash / artifact_id)
        for key in self.keys.glob("*"):
            if key.read_text(errors="replace") in ids:
                key.unlink()

    @contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        """Hold a lock. After a failure, folders made only for it go again."""
        from filelock import FileLock, Timeout
        from loguru import logger

        made = [folder for folder in (self.tmp, *self.tmp.parents) if not folder.exists()]
        lock = FileLock(self.tmp / f"{name}.lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            logger.info("Waiting for another process that is doing the same work")
            lock.acquire()
        try:
            yield
            made.clear()
        finally:
            with suppress(OSError):  # filelock makes a waiter on an unlinked file start again
                Path(lock.lock_file).unlink()
            lock.release()
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()
