"""A prepared dataset as tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl
import torch
from torch import Tensor

from ..store import Artifact
from ..store.arrays import read_arrays
from .adjacency import Answers, Graph, MultiMap, directed, reverse, shuffled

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
    # After a split by date: late triples that training states by another relation. They are known.
    unranked: Tensor | None = None

    @classmethod
    def load(cls, artifact: Artifact, device: torch.device, *, unseen: bool = False) -> Dataset:
        """With `unseen`, an inductive dataset's second graph, which has entities of its own."""
        arrays, facts = read_arrays(artifact.path / "triples.h5"), artifact.results
        prefix = "ind_" if unseen else ""
        names = [prefix + split for split in ("train", "valid", "test")]
        train, valid, test = (
            torch.from_numpy(arrays[name]).to(device, torch.int64) for name in names
        )
        sizes, late = (
            (facts[f"{prefix}entities"], facts["relations"]),
            arrays.get(f"{prefix}unranked"),
        )
        unranked = None if late is None else torch.from_numpy(late).to(train)
        return cls(*sizes, train, valid, test, artifact, prefix, unranked=unranked)

    @property
    def every_fact(self) -> Tensor:
        late = () if self.unranked is None else (self.unranked,)
        return torch.cat([self.train, self.valid, self.test, *late])

    def with_every_fact(self) -> Dataset:
        """The same dataset, with its held-out triples in the graph too."""
        return replace(self, train=self.every_fact, edited=True)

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

    def attributes(self, table: Literal["nodes", "numbers", "negatives"]) -> pl.DataFrame | None:
        """One of the tables that `prep` stores beside the graph, if the dataset has it."""
        assert self.artifact
        path = self.artifact.path / f"{table}.arrow"
        return pl.read_ipc(path) if path.name in self.artifact.manifest["files"] else None

    def negatives(self, held_out: bool = True) -> Tensor:
        """The known-false triples among the graph's names. Some came with the held-out splits."""
        if (rows := self.attributes("negatives")) is None:
            return self.train[:0]
        if not held_out:
            rows = rows.filter(~pl.col("split").is_in(["valid", "test"]))
        names = self.entity_names["name"], self.relation_names["name"], self.entity_names["name"]
        ids = rows.select(
            pl.col(role).replace_strict(known, pl.int_range(len(known), eager=True), default=None)
            for role, known in zip(("head", "relation", "tail"), names, strict=True)
        )
        return torch.tensor(ids.drop_nulls().to_numpy()).to(self.train).view(-1, 3)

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
        """The ranking filter of an evaluation."""
        return self.answers(self.every_fact)

    @cached_property
    def fitting_answers(self) -> Answers:
        """The ranking filter of whatever is fitted or chosen. It knows no test triple."""
        return self.answers(torch.cat([self.train, self.valid]))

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

    def same_edge(self, triple: Tensor, whole_pair: bool = False) -> Tensor:
        """Mark the training triple that a directed one states, or all between its two entities."""
        ends = self.train[:, ::2]
        there, back = ((ends == triple[::2].roll(turn)).all(1) for turn in (0, 1))
        if whole_pair:
            return there | back
        kind = self.train[:, 1]
        return (there & (kind == triple[1])) | (back & (kind == triple[1] - self.relations))

    def shuffled_valid(self) -> Tensor:
        """The directed validation triples in one fixed random order, to take samples from."""
        valid = self.directed(self.valid)
        return valid[shuffled(len(valid))]

    def answers(self, triples: Tensor) -> Answers:
        return Answers(triples, self.entities, self.relations)

    def directed(self, triples: Tensor) -> Tensor:
        return directed(triples, self.relations)

    def as_stored(self, triples: Tensor) -> Tensor:
        """Directed triples, each turned to the direction in which facts are stored."""
        return torch.where(
            triples[:, 1:2] < self.relations, triples, reverse(triples, self.relations)
        )
