"""A backbone: kgrctl pretrain-gnn --backbone distmult"""

import torch
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl_stages.lrgcn.config import PredictorConfig
from kgrctl_stages.lrgcn.predictor.backbone import Backbone, Encoded


class DistMult(Backbone):
    def __init__(self, config: PredictorConfig, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.entities = nn.Parameter(0.1 * torch.randn(dataset.entities, config.width))
        self.relations = nn.Parameter(torch.ones(2 * dataset.relations, config.width))

    def encode(self, asked: Tensor | None) -> Encoded:
        return Encoded(self.entities, self.relations)

    def ask(self, subject_BD: Tensor, relation_BD: Tensor, auxiliary: bool = False) -> Tensor:
        return subject_BD * relation_BD
