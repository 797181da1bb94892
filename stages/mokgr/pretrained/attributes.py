"""What a fine-tuned model reads of entities besides their facts.

Text and types become further relations of the graph: *links*. Text links alike entities, and a type
is an edge from an entity to itself. The network, its statistics and its rules then treat them as
they do any relation. Numbers, and the text's vectors, also have terms of their own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.store import Artifact, digest
from kgrctl.text.links import KINDS, link_step
from kgrctl.text.stored import Text

from ..config import MokgrConfig
from .numbers import Numbers

MOST_TYPES, MOST_NUMBERS, FEWEST = (
    32,
    128,
    5,
)  # the commonest are read, if so many entities have them
TEXT, TYPE, NUMBER = "text", "type:", "number:"  # as a card's features
FOR_NEWCOMERS = "links only from entities with no fact"  # likewise


def features_for(config: MokgrConfig, dataset: Dataset) -> list[str]:
    """Those of a model that is to be trained on the dataset."""
    features = ["profiles", *[TEXT] * config.text]
    if config.types and dataset.artifact:
        features += _commonest(dataset.entity_types.drop_nulls().explode(), TYPE, MOST_TYPES)
    if config.numbers and (numbers := dataset.attributes("numbers")) is not None:
        held = numbers.join(dataset.entity_names, "name", "semi").unique(["name", "attribute"])
        features += _commonest(held["attribute"], NUMBER, MOST_NUMBERS)
    return features


def _commonest(values: pl.Series, prefix: str, most: int) -> list[str]:
    counts = values.alias("value").value_counts().filter(pl.col("count") >= FEWEST)
    best = counts.sort("count", "value", descending=[True, False])["value"].head(most)
    return [prefix + value for value in best]


@dataclass(frozen=True, eq=False)
class Attributes:
    """Some features, as one dataset has them. What it lacks is simply missing."""

    plain: Dataset
    features: list[str]
    vectors: Artifact | None = None

    def _named(self, prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in self.features if name.startswith(prefix)]

    @cached_property
    def linked(self) -> Dataset:
        """The dataset with its links. Its own relations come first."""
        names = [*KINDS * (TEXT in self.features), *(f"(is a {x})" for x in self._named(TYPE))]
        key = digest([self.features, self.vectors and self.vectors.id])
        return self.plain.with_links(names, self._links, key) if names else self.plain

    @cached_property
    def numbers(self) -> Numbers | None:
        return Numbers.of(self.plain, names) if (names := self._named(NUMBER)) else None

    @cached_property
    def text(self) -> Text | None:
        return Text(self.vectors, self.plain) if self.vectors else None

    @property
    def text_helps(self) -> bool:
        """If not, it serves only to link the entities that have no fact."""
        return FOR_NEWCOMERS not in self.features

    @cached_property
    def _text_links(self) -> Tensor:
        return self.text.links if self.text else torch.empty(0, 3, dtype=torch.int64)

    def links(self, facts: Tensor) -> Tensor:
        """Those that go with some of the dataset's triples. Their relations count from 0."""
        links = self._text_links
        if not self.text_helps:
            degree = torch.bincount(facts[:, ::2].flatten(), minlength=self.plain.entities).cpu()
            links = links[degree[links[:, 0]] == 0]
        return torch.cat([links, self._type_links]).to(facts.device)

    def _links(self, dataset: Dataset) -> Tensor:
        return (self if dataset is self.plain else replace(self, plain=dataset)).links(
            dataset.train
        )

    @cached_property
    def _type_links(self) -> Tensor:
        if not self._named(TYPE):
            return self._text_links[:0]
        return self.plain.kept(digest(self.features), self._find_type_links)

    def _find_type_links(self) -> Tensor:
        first = len(KINDS) * (TEXT in self.features)
        place = {name: first + i for i, name in enumerate(self._named(TYPE))}
        pairs = self.plain.entity_types.to_frame().with_row_index().drop_nulls().explode("types")
        kind = pl.col("types").replace_strict(place, default=None, return_dtype=pl.Int64)
        rows = pairs.select("index", kind, again="index").drop_nulls().cast(pl.Int64)
        return torch.tensor(rows.to_numpy()).view(-1, 3)

    def widened(self, rows: Tensor) -> Tensor:
        """Queries or directed triples of the plain dataset, as the linked one numbers them."""
        if not (more := self.linked.relations - self.plain.relations):
            return rows
        rows = rows.clone()
        rows[:, 1] += more * (rows[:, 1] >= self.plain.relations)
        return rows

    def narrowed(self, step: tuple[int, int, int]) -> tuple[int, int, int]:
        """The reverse for a path's step, as in `Trail`."""
        (source, relation, target), facts = step, self.plain.relations
        backwards, stored = divmod(relation, self.linked.relations)
        if stored < facts:
            return source, stored + backwards * facts, target
        return source, link_step(stored - facts, bool(backwards)), target
