"""Arrays that follow from a dataset, kept on disk so that a command maps them instead.

They lie in `indexes/<dataset's id>/`, outside the artifact, and may be deleted at any time. A
file's name holds its checksum, so one that is damaged is simply built anew.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from numpy.typing import NDArray

from .arrays import map_arrays, write_arrays
from .artifact import INDEXES, Artifact, file_digest

Arrays = Mapping[str, NDArray]


def indexed(dataset: Artifact, name: str, build: Callable[[], Arrays]) -> Arrays:
    """The arrays stored under the name. A workspace that is full or read-only stores none."""
    folder = _folder(dataset)
    for path in folder.glob(f"{name}.*.h5"):
        with suppress(OSError):
            if path == _home(folder, name, path):
                return map_arrays(path)
            path.unlink()
    arrays, partial = build(), folder / f".{name}.{os.getpid()}.partial"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f".{name}.*.partial"):  # its writer, if alive, keeps its arrays
            stale.unlink()
        try:
            write_arrays(partial, arrays, alignment=64)
            return map_arrays(partial.replace(_home(folder, name, partial)))
        finally:
            partial.unlink(missing_ok=True)
    return arrays


def is_indexed(dataset: Artifact, name: str) -> bool:
    return any(_folder(dataset).glob(f"{name}.*.h5"))


def _folder(dataset: Artifact) -> Path:
    return dataset.path.parents[1] / INDEXES / dataset.id


def _home(folder: Path, name: str, content: Path) -> Path:
    return folder / f"{name}.{file_digest(content)[:16]}.h5"
