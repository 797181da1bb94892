"""A backbone with entity biases and an answer prior, as a model and as a scorer."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.inference.batches import in_tiles
from kgrctl.runtime import autocast
from kgrctl.stage import plugin
from kgrctl.store import Artifact
from kgrctl.text.stored import Text

from ..config import PredictorConfig
from .backbone import Backbone, Encoded
from .losses import Targets
from .prior import Prior
from .text import WithText


class Predictor(nn.Module):
    def __init__(
        self, config: PredictorConfig, dataset: Dataset, vectors: Artifact | None = None
    ) -> None:
        super().__init__()
        self.config, self.dataset = config, dataset
        self.backbone: Backbone = plugin("kgrctl.backbones", config.backbone)(config, dataset)
        if vectors:
            self.backbone = WithText(self.backbone, dataset, Text(vectors, dataset).of_entities())
        self.bias = nn.Parameter(torch.zeros(dataset.entities), not config.anchor_degree)
        self.prior = Prior(dataset) if config.prior else None

    def logits(self, encoded: Encoded, query_BD: Tensor) -> Tensor:
        """(1), without the prior."""
        return F.linear(query_BD, encoded.entities, self.bias)


class PredictorScorer:
    def __init__(self, model: Predictor) -> None:
        self.model = model.eval()
        self.batch_size = max(1, min(2048 if model.bias.is_cuda else 512, 2**25 // len(model.bias)))
        with torch.no_grad():
            self.encoded = model.backbone.encode(None)

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        """Logits, since probabilities saturate into ties."""
        return self._logits(self.encoded, subject, relation)

    @torch.no_grad()
    def without(self, triples: Tensor) -> Tensor:
        """The graph is encoded anew for each. The weights still know the facts they learnt from."""
        dataset, rows = self.model.dataset, []
        for triple in triples:
            subject, relation, answer = triple[:, None]
            encoded, asked = self.encoded, None
            if (stored := dataset.train_answers.contains(subject, relation, answer)).item():
                encoded = self.model.backbone.encode(dataset.same_edge(triple, dataset.pairs_apart))
                asked = answer, Targets(torch.zeros_like(answer), answer, stored)
            rows.append(self._logits(encoded, subject, relation, asked))
        return torch.cat(rows)

    @torch.no_grad()
    def _logits(
        self,
        encoded: Encoded,
        subject: Tensor,
        relation: Tensor,
        asked: tuple[Tensor, Targets] | None = None,
    ) -> Tensor:
        model, (entities, relations) = self.model, encoded
        with autocast(model.config.precision, subject.device):
            vectors = entities[subject], relations[relation]
            (query,) = in_tiles(lambda *tile: (model.backbone.ask(*tile).float(),), *vectors)
        # Always float32: bfloat16 scores would tie.
        (scores,) = in_tiles(lambda tile: (model.logits(encoded, tile),), query)
        if model.prior:
            scores.view(-1).index_add_(0, *model.prior(subject, relation, asked))
        return scores

    def embeddings(self) -> tuple[Tensor, Tensor]:
        return self.encoded

    def probabilities(self, scores_BN: Tensor) -> Tensor:
        return scores_BN.sigmoid() if self.model.config.loss == "bce" else scores_BN.softmax(1)
