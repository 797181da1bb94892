"""A workspace: artifacts, the cache keys that lead to them, and their names.

artifacts/<id>/   finished artifacts; each arrives by one rename
keys/<key>        the id that a request produced and, if they are not the artifact's, its results
indexes/<id>/     see `indexes`
names.json        see `Names`
tmp/              see `Scratch`
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from ..errors import UserError, suggest
from .artifact import INDEXES, Artifact, Damaged
from .migrations import check_format, current_names
from .names import ID, Names
from .scratch import NAMES, Scratch, delete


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
        self.artifacts, self.keys = self.root / "artifacts", self.root / "keys"
        self.scratch = Scratch(self.root / "tmp")

    def names(self) -> Names:
        path = self.root / "names.json"
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored["format"], path)
            if not (names := Names(**current_names(stored))).well_formed():
                raise ValueError
        except FileNotFoundError:
            return Names()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UserError(
                f"{path} is damaged. Delete it and rerun your commands: "
                "they will be cache hits, which restores their names."
            ) from None
        names.keep_only(set(self.ids()))
        return names

    def rename(self, change: Callable[[Names], None]) -> None:
        """Apply a change to the names. One that changes nothing writes nothing."""
        trial = self.names()
        before = asdict(trial)
        change(trial)
        if asdict(trial) != before:
            with self.scratch.lock(NAMES):
                change(names := self.names())
                self._store(names)

    def _store(self, names: Names) -> None:
        text = json.dumps(asdict(names), indent=2)
        replace_file(self.root / "names.json", lambda path: path.write_text(text))

    def named(self, name: str, dataset: Artifact) -> dict[str, str]:
        """The artifacts made from a dataset, by name. Their names follow its graph.

        They carry over from the last dataset called `name` that differs only in its attributes.
        """
        names = self.names()
        alike = self._latest_alike(names, name, dataset)
        return names.artifacts.get(dataset.id, {}) | names.artifacts.get(alike.id, {})

    def name_dataset(self, names: Names, name: str, dataset: Artifact) -> None:
        """A change for `rename`."""
        if named := self.named(name, dataset):
            names.artifacts[dataset.id] = named
        names.point(name, dataset.id, None)

    def dataset_of(self, made: Artifact) -> Artifact:
        """The dataset that an artifact was made from, with any attributes added since."""
        names, dataset = self.names(), made.input("data")
        for name in names.borne_by(dataset.id):
            return self._latest_alike(names, name, dataset).verified()
        return dataset

    def _latest_alike(self, names: Names, name: str, dataset: Artifact) -> Artifact:
        for version in filter(None, reversed(names.datasets.get(name, []))):
            with suppress(Damaged):
                if (found := self.open(version)).graph == dataset.graph:
                    return found
        return dataset

    def ids(self) -> list[str]:
        return sorted(path.name for path in self.artifacts.glob("*") if ID.fullmatch(path.name))

    def has(self, artifact_id: str) -> bool:
        return bool(ID.fullmatch(artifact_id)) and (self.artifacts / artifact_id).is_dir()

    def open(self, artifact_id: str) -> Artifact:
        return Artifact.open(self.artifacts / artifact_id)

    def cached(self, key: str) -> Artifact | None:
        """The request's artifact, with the results that this request gave."""
        try:
            artifact_id, _, own = (self.keys / key).read_text().partition("\n")
            results = {"results": json.loads(own)} if own else {}
        except (FileNotFoundError, ValueError):
            return None
        if not self.has(artifact_id):
            return None
        artifact = self.open(artifact_id).verified()
        return replace(artifact, manifest=artifact.manifest | results)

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

    def commit(self, sealed: Artifact, key: str | None) -> Artifact:
        """Move a sealed folder into place. One with its id stays as it is, unless it is damaged."""
        home = self.artifacts / sealed.id
        with self.scratch.lock(NAMES):
            self.artifacts.mkdir(exist_ok=True)
            if not self.has(sealed.id):
                sealed.path.rename(home)
            else:
                try:
                    self.open(sealed.id).verified()
                except Damaged:
                    for path in list(sealed.path.iterdir()):
                        path.replace(home / path.name)
            if key:
                differs = sealed.results != self.open(sealed.id).results
                text = sealed.id + f"\n{json.dumps(sealed.results)}" * differs
                self.keys.mkdir(exist_ok=True)
                replace_file(self.keys / key, lambda path: path.write_text(text))
        return replace(sealed, path=home)

    def remove(self, ids: list[str]) -> None:
        """Space is freed before anything is written, so this works on a full disk."""
        with self.scratch.lock(NAMES):
            self.scratch.release(ids)
            for artifact_id in ids:
                shutil.rmtree(self.root / INDEXES / artifact_id, ignore_errors=True)
                delete((self.artifacts / artifact_id).rename(self.scratch.folder / artifact_id))
            for key in self.keys.glob("*"):
                if key.read_text(errors="replace").partition("\n")[0] in ids:
                    key.unlink()
            with suppress(OSError):  # names of artifacts that are gone are dropped on reading too
                self._store(self.names())
