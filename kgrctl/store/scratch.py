"""A workspace's `tmp/`: locks, work in progress, and what lets an interrupted run resume.

Every entry belongs to the cache key that its name starts with, and to whoever holds that lock.

<key>/        an artifact that is being built
<key>.lock    held for as long as that takes
<key>.uses    the ids of the run's inputs
<key>.*       a checkpoint, or finished downloads or parts; these outlive an interrupted run
"""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import UserError

NAMES = "names"  # the lock on names.json, and on adding and removing artifacts
RESUMABLE = (".h5", ".downloads", ".parts")


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Yield whether the lock is held. After a failure, folders made only for it go again."""
        from filelock import FileLock, Timeout
        from loguru import logger

        made = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        lock = FileLock(self.folder / f"{name}.lock")
        with suppress(Timeout):
            lock.acquire(timeout=int(wait))
        if not lock.is_locked:
            if not wait:
                yield False
                return
            logger.info("Waiting for another process that is doing the same work")
            lock.acquire()
        try:
            yield True
            made.clear()
        finally:
            with suppress(OSError):  # filelock makes a waiter on an unlinked file start again
                Path(lock.lock_file).unlink()
            lock.release()
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()

    @contextmanager
    def building(self, key: str, inputs: Collection[Path] = ()) -> Iterator[Path]:
        """Give an empty folder that is gone afterwards. Until then the inputs cannot be removed."""
        self.reclaim()
        with self.lock(key):
            try:
                self._tidy(key)
                (self.folder / key).mkdir()
                with self.lock(NAMES):
                    if not all(path.is_dir() for path in inputs):
                        raise UserError("An input was removed as this run began. Run it again.")
                    self._uses(key).write_text(" ".join(path.name for path in inputs))
                yield self.folder / key
            finally:
                self._tidy(key)

    def checkpoint(self, key: str) -> Path:
        return self.folder / f"{key}.h5"

    def discard_progress(self, key: str) -> None:
        """The caller holds the key's lock."""
        for suffix in RESUMABLE:
            delete(self.folder / f"{key}{suffix}")

    def reclaim(self, progress_too: bool = False) -> None:
        """Delete what killed runs left behind. Running ones are not touched."""
        for key in self._keys():
            with self.lock(key, wait=False) as idle:
                if idle:
                    if progress_too:
                        self.discard_progress(key)
                    self._tidy(key)

    def release(self, ids: Collection[str]) -> None:
        """Drop the progress of interrupted runs on these artifacts; refuse if one is running."""
        for key in self._keys():
            with suppress(FileNotFoundError):
                for used in set(self._uses(key).read_text().split()) & set(ids):
                    with self.lock(key, wait=False) as idle:
                        if not idle:
                            raise UserError(
                                f"A running command is using {used}. Stop it, or wait for its end."
                            )
                        self.discard_progress(key)

    def size(self) -> int:
        total = 0
        with suppress(OSError):  # a running command may delete a file at any moment
            for path in self.folder.rglob("*"):
                total += path.stat().st_size * path.is_file()
        return total

    def _uses(self, key: str) -> Path:
        return self.folder / f"{key}.uses"

    def _keys(self) -> set[str]:
        return {path.name.lstrip(".").partition(".")[0] for path in self.folder.glob("*")} - {NAMES}

    def _tidy(self, key: str) -> None:
        """Delete all of a key's entries but its lock and whatever lets its run resume."""
        entries = [*self.folder.glob(f"{key}*"), *self.folder.glob(f".{key}*")]
        kept = {".lock", *RESUMABLE}
        if any(path.suffix in RESUMABLE for path in entries):
            kept.add(".uses")
        for path in entries:
            if path.suffix not in kept:
                delete(path)


def delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
