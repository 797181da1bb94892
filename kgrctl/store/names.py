"""The names in a workspace. A name is a pointer; moving or dropping it loses no artifact."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..errors import UserError
from .migrations import FORMAT

ID = re.compile(r"[0-9a-f]{16}")


def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]*", name) or ID.fullmatch(name):
        raise UserError(
            f"{name!r} cannot be a name. Use letters, digits and . _ - + @, starting with a "
            "letter or digit, and nothing that looks like an artifact id."
        )
    return name


@dataclass
class Names:
    format: int = FORMAT
    # Every dataset that has borne each name, the current one last. None: it was removed.
    datasets: dict[str, list[str | None]] = field(default_factory=dict)
    # For each dataset id, the artifacts made from it, by name.
    artifacts: dict[str, dict[str, str]] = field(default_factory=dict)
    # For each path that was prepared, the name and options it was last given.
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    # For each dataset name that came from a path, that path. No other gets the name unasked.
    origins: dict[str, str] = field(default_factory=dict)

    def well_formed(self) -> bool:
        """It may also raise, if a field is of the wrong type."""
        texts = [
            *(old or "" for history in self.datasets.values() for old in [history[-1], *history]),
            *(artifact for named in self.artifacts.values() for artifact in named.values()),
            *(last["name"] for last in self.sources.values()),
            *self.origins.values(),
        ]
        return (
            all(isinstance(text, str) for text in texts)
            and all(isinstance(history, list) for history in self.datasets.values())
            and all(isinstance(last["options"], dict) for last in self.sources.values())
        )

    def dataset(self, name: str) -> str | None:
        return self.datasets.get(name, [None])[-1]

    def point(self, name: str, artifact: str, dataset: str | None) -> None:
        """Name an artifact within a dataset or, without one, name a dataset."""
        if dataset:
            self.artifacts.setdefault(dataset, {})[name] = artifact
        else:
            earlier = [old for old in self.datasets.get(name, []) if old not in (artifact, None)]
            self.datasets[name] = [*earlier, artifact]

    def prepared_from(self, origin: str, name: str, options: dict[str, Any]) -> None:
        self.sources = {path: last for path, last in self.sources.items() if last["name"] != name}
        self.sources[origin], self.origins[name] = {"name": name, "options": options}, origin

    def borne_by(self, dataset: str) -> list[str]:
        """The names that a dataset bears or has borne, present ones first."""
        found = [name for name, history in self.datasets.items() if dataset in history]
        return sorted(found, key=lambda name: self.dataset(name) != dataset)

    def earlier(self, dataset_name: str, name: str) -> str | None:
        """The latest artifact called `name` under any dataset that bore `dataset_name`."""
        for dataset in reversed(self.datasets.get(dataset_name, [])):
            if found := self.artifacts.get(dataset or "", {}).get(name):
                return found
        return None

    def current(self) -> Iterator[tuple[str, str]]:
        """Every live (DATASET or DATASET/NAME, id)."""
        for dataset_name in self.datasets:
            if dataset := self.dataset(dataset_name):
                yield dataset_name, dataset
                for name, artifact in self.artifacts.get(dataset, {}).items():
                    yield f"{dataset_name}/{name}", artifact

    def keep_only(self, present: set[str]) -> None:
        """Forget the names of artifacts that are gone."""
        histories = {
            name: [old if old in present else None for old in history]
            for name, history in self.datasets.items()
        }
        self.datasets = {name: history for name, history in histories.items() if any(history)}
        self.artifacts = {
            dataset: {name: artifact for name, artifact in named.items() if artifact in present}
            for dataset, named in self.artifacts.items()
            if dataset in present
        }
        self.sources = {
            path: last for path, last in self.sources.items() if last["name"] in self.datasets
        }
        self.origins = {name: path for name, path in self.origins.items() if name in self.datasets}
