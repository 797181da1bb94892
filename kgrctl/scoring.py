"""The one interface to a trained model, and the storage of its weights."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from .dataset import Dataset
from .runtime import Runtime
from .stage import call, find_stage
from .store import Artifact
from .store.arrays import read_arrays, write_arrays

WEIGHTS = "weights.h5"


class Scorer(Protocol):
    """Scores every entity as the answer to each (subject, directed relation) query."""

    batch_size: int  # the number of queries that it handles best

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        """A fresh [B, N] tensor; higher is better. No row depends on the other queries."""


def load_scorer(model: Artifact, dataset: Dataset, runtime: Runtime) -> Scorer:
    loader = find_stage(model.stage).scorer
    assert loader, f"the stage {model.stage} makes models, so it must name their scorer"
    return call(loader, model, dataset, runtime)


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_arrays(path, {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})


def read_tensors(path: Path) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in read_arrays(path).items()}
