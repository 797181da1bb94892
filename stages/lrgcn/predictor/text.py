"""Any backbone, with each entity's text added to its vector."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset

from ..layers import dropout
from .backbone import Backbone, Encoded

HIDDEN, LENGTH = 256, 2  # longer vectors validated worse


class WithText(Backbone):
    """The text's vectors are frozen, and stay with `embed-text`."""

    vectors: Tensor

    def __init__(self, inner: Backbone, dataset: Dataset, vectors_NW: Tensor) -> None:
        super().__init__(inner.config, dataset)
        self.inner, self.replayable = inner, inner.replayable
        self.register_buffer("vectors", LENGTH * vectors_NW, persistent=False)
        self.first = nn.Linear(vectors_NW.shape[1], HIDDEN)
        self.second = nn.Linear(HIDDEN, self.config.width, bias=False)
        nn.init.zeros_(self.second.weight)

    def encode(self, asked: Tensor | None) -> Encoded:
        entities, relations = self.inner.encode(asked)
        hidden = dropout(F.relu(self.first(self.vectors)), self.config.text_dropout, self.training)
        return Encoded(entities + self.second(hidden).to(entities.dtype), relations)

    def ask(self, subject_BD: Tensor, relation_BD: Tensor, auxiliary: bool = False) -> Tensor:
        return self.inner.ask(subject_BD, relation_BD, auxiliary)

    def penalty(self, encoded: Encoded, triples: Tensor) -> Tensor | float:
        return self.inner.penalty(encoded, triples)
