"""What a model needs of a graph. Its weights and its card are enough to bind it to one."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from ..errors import UserError
from ..graph.dataset import Dataset
from ..store import Artifact

CARD = "card.arrow"
SCHEMA = pl.Schema(
    {
        "relations": pl.List(pl.String),
        "features": pl.List(pl.String),
        "hides_pairs": pl.Boolean(),
    }
)


@dataclass(frozen=True)
class Card:
    relations: list[str]  # those that it has weights for, in their order
    features: list[str]  # what it reads of entities besides their edges
    hides_pairs: bool | None = None  # whether its training hid all edges between a query's ends

    @classmethod
    def of(cls, dataset: Dataset, features: list[str], hides_pairs: bool | None = None) -> Card:
        """For a model that is being trained on the dataset."""
        return cls(_relations(dataset), features, hides_pairs)

    @classmethod
    def read(cls, model: Artifact) -> Card:
        """A model that has none stored knows the relations of the dataset that it was made from."""
        if CARD in model.manifest["files"]:
            return cls(**pl.read_ipc(model.path / CARD).row(0, named=True))
        return cls(pl.read_ipc(model.input("data").path / "relations.arrow")["name"].to_list(), [])

    def write(self, folder: Path) -> None:
        pl.DataFrame([asdict(self)], SCHEMA).write_ipc(folder / CARD)

    def places(self, dataset: Dataset) -> list[int]:
        """The model's row for the graph's directed relations and its self-loop, by name; or -1."""
        place, count = {name: row for row, name in enumerate(self.relations)}, len(self.relations)
        stored = [place.get(name, -1) for name in _relations(dataset)]
        return [*stored, *(row + count * (row >= 0) for row in stored), 2 * count]

    def rows(self, dataset: Dataset) -> list[int]:
        """The same for a model that must know every relation."""
        rows = self.places(dataset)
        pairs = zip(_relations(dataset), rows, strict=False)
        if unknown := [name for name, row in pairs if row < 0]:
            raise UserError(
                f"The model does not know {len(unknown)} of this graph's relations, such as "
                f"{', '.join(map(repr, unknown[:3]))}. Train it on a graph that has them, "
                "or give --model pretrained."
            )
        return rows


def _relations(dataset: Dataset) -> list[str]:
    """A dataset that was made in memory has numbers for names."""
    if dataset.artifact is None:
        return list(map(str, range(dataset.relations)))
    return dataset.relation_names["name"].to_list()
