"""ComplEx, with N3 regularisation and relation prediction as an auxiliary task."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset

from ..config import PredictorConfig
from ..layers import dropout
from .backbone import Backbone, Encoded


def _multiply(a: Tensor, b: Tensor, conjugate: int = 1) -> Tensor:
    """a * b, or with -1 conj(a) * b. A vector holds its real parts, then its imaginary ones."""
    (a_re, a_im), (b_re, b_im) = a.chunk(2, 1), b.chunk(2, 1)
    a_im = conjugate * a_im
    return torch.cat([a_re * b_re - a_im * b_im, a_re * b_im + a_im * b_re], 1)


class ComplEx(Backbone):
    replayable = True

    def __init__(self, config: PredictorConfig, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.entities = nn.Parameter(0.01 * torch.randn(dataset.entities, config.width))
        self.relations = nn.Parameter(0.1 * torch.randn(2 * dataset.relations, config.width))

    def encode(self, asked: Tensor | None) -> Encoded:
        return Encoded(self.entities, self.relations)

    def ask(self, subject_BD: Tensor, relation_BD: Tensor, auxiliary: bool = False) -> Tensor:
        return dropout(_multiply(subject_BD, relation_BD), self.config.dropout, self.training)

    def penalty(self, encoded: Encoded, triples: Tensor) -> Tensor:
        subject, target = F.embedding(triples[:, ::2], encoded.entities).unbind(1)
        factors = torch.cat([subject, encoded.relations[triples[:, 1]], target])
        n3 = sum(factors.square().chunk(2, 1)).pow(1.5).sum() / len(triples)  # type: ignore[union-attr]
        logits = _multiply(subject, target, conjugate=-1) @ encoded.relations.T
        predicting = F.cross_entropy(logits.float(), triples[:, 1])
        return self.config.n3 * n3 + self.config.relation_prediction * predicting
