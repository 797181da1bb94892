"""A prepared dataset as tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from .graph import Answers, Graph, MultiMap, directed, shuffled
from .store import Artifact
from .store.arrays import read_arrays

HARDLY_EVER = 0.01  # of the validation triples


@dataclass(frozen=True, eq=False)
class Dataset:
    """Stored triples by split. Only `train` is ever in the graph."""

    entities: int
    relations: int
    train: Tensor
    valid: Tensor
    test: Tensor
    artifact: Artifact | None = None
    prefix: str = ""  # "ind_" for an inductive dataset's second graph
    edited: bool = False  # `train` is no longer the artifact's

    @classmethod
    def load(cls, artifact: Artifact, device: torch.device, *, unseen: bool = False) -> Dataset:
        """With `unseen`, an inductive dataset's second graph, which has entities of its own."""
        arrays, facts = read_arrays(artifact.path / "triples.h5"), artifact.results
        prefix = "ind_" if unseen else ""
        names = [prefix + split for split in ("train", "valid", "test")]
        train, valid, test = (
            torch.from_numpy(arrays[name]).to(device, torch.int64) for name in names
        )
        return cls(
            facts[f"{prefix}entities"], facts["relations"], train, valid, test, artifact, prefix
        )

    def with_every_fact(self) -> Dataset:
        """The same dataset, with its held-out triples in the graph too."""
        return replace(self, train=torch.cat([self.train, self.valid, self.test]), edited=True)

    def is_training_graph_of(self, made: Artifact) -> bool:
        """Whether an artifact was made from exactly this graph."""
        assert self.artifact
        return made.made_from(self.artifact) and not self.prefix and not self.edited

    @cached_property
    def entity_names(self) -> pl.DataFrame:
        """Columns `name` and `label`, in the order of the ids."""
        assert self.artifact
        return pl.read_ipc(self.artifact.path / f"{self.prefix}entities.arrow")

    @cached_property
    def relation_names(self) -> pl.DataFrame:
        assert self.artifact
        return pl.read_ipc(self.artifact.path / "relations.arrow")

    def named(self, triples: Tensor) -> pl.DataFrame:
        """Stored triples as columns head, relation and tail."""
        entities, (head, relation, tail) = self.entity_names["name"], triples.T.cpu().numpy()
        relations = self.relation_names["name"].gather(relation)
        return pl.DataFrame(
            {"head": entities.gather(head), "relation": relations, "tail": entities.gather(tail)}
        )

    @property
    def device(self) -> torch.device:
        return self.train.device

    @cached_property
    def graph(self) -> Graph:
        return Graph.build(self.train, self.entities, self.relations)

    @cached_property
    def train_answers(self) -> Answers:
        """All that training may know."""
        return self.answers(self.train)

    @cached_property
    def known_answers(self) -> Answers:
        """The ranking filter."""
        return self.answers(torch.cat([self.train, self.valid, self.test]))

    @cached_property
    def degree(self) -> Tensor:
        """Each entity's training edges, in either direction."""
        return torch.bincount(self.train[:, ::2].flatten(), minlength=self.entities)

    @cached_property
    def pairs_apart(self) -> bool:
        """Whether the ends of validation triples are hardly ever adjacent in training.

        If so, a training query should not see any edge between its two ends.
        """
        train = self.directed(self.train)
        neighbours = MultiMap(train[:, 0], train[:, 2], self.entities)
        adjacent = neighbours.contains(self.valid[:, 0], self.valid[:, 2])
        return float(adjacent.float().mean()) < HARDLY_EVER

    def worth_asking(self) -> Tensor:
        """Mark the training triples to ask about, given that a query's own edge is hidden.

        Hiding an entity's only edge poses a question unlike the held-out ones, unless those have
        isolated entities too.
        """
        isolated = (self.degree[self.valid[:, ::2]] == 0).any(1)
        skip_isolated = float(isolated.float().mean()) < HARDLY_EVER
        connected = (self.degree[self.train[:, ::2]] > 1).all(1)
        return connected if skip_isolated and connected.any() else torch.ones_like(connected)

    def shuffled_valid(self) -> Tensor:
        """The directed validation triples in one fixed random order, to take samples from."""
        valid = self.directed(self.valid)
        return valid[shuffled(len(valid))]

    def answers(self, triples: Tensor) -> Answers:
        return Answers(triples, self.entities, self.relations)

    def directed(self, triples: Tensor) -> Tensor:
        return directed(triples, self.relations)
