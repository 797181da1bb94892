"""A prepared dataset as tensors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .graph import Answers, Graph, directed
from .store import Artifact
from .store.arrays import read_arrays


@dataclass(frozen=True, eq=False)
class Dataset:
    """Stored triples by split. Only `train` is ever in the graph."""

    entities: int
    relations: int
    train: Tensor
    valid: Tensor
    test: Tensor

    @classmethod
    def load(cls, artifact: Artifact, device: torch.device, *, unseen: bool = False) -> Dataset:
        """With `unseen`, an inductive dataset's second graph, which has entities of its own."""
        arrays, facts = read_arrays(artifact.path / "triples.h5"), artifact.results
        names = [("ind_" if unseen else "") + split for split in ("train", "valid", "test")]
        splits = (torch.from_numpy(arrays[name]).to(device, torch.int64) for name in names)
        return cls(facts["ind_entities" if unseen else "entities"], facts["relations"], *splits)

    @property
    def device(self) -> torch.device:
        return self.train.device

    @cached_property
    def graph(self) -> Graph:
        return Graph.build(self.train, self.entities, self.relations)

    @cached_property
    def train_answers(self) -> Answers:
        """All that training may know."""
        return Answers(self.train, self.entities, self.relations)

    @cached_property
    def known_answers(self) -> Answers:
        """The ranking filter."""
        every = torch.cat([self.train, self.valid, self.test])
        return Answers(every, self.entities, self.relations)

    def directed(self, triples: Tensor) -> Tensor:
        return directed(triples, self.relations)
