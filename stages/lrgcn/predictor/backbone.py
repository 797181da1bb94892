"""What LR-GCN asks of a backbone. Register one under the entry-point group `kgrctl.backbones`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from kgrctl.dataset import Dataset

from ..config import PredictorConfig


class Encoded(NamedTuple):
    entities: Tensor  # [N, D]
    relations: Tensor  # [R, D], inverses included


class Backbone(nn.Module, ABC):
    """An entity scores the dot product of its vector with `ask(subject, relation)`."""

    replayable = False  # see `Task.replayable`

    def __init__(self, config: PredictorConfig, dataset: Dataset) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def encode(self, asked: Tensor | None) -> Encoded:
        """`asked` marks the rows of `dataset.train` that this step predicts, in training or not."""

    @abstractmethod
    def ask(self, subject_BD: Tensor, relation_BD: Tensor, auxiliary: bool = False) -> Tensor:
        """Query vectors. Auxiliary queries, such as composite ones, must change no statistics."""

    def penalty(self, encoded: Encoded, triples: Tensor) -> Tensor | float:
        """Any further loss on a batch of directed triples, as a mean."""
        return 0.0
