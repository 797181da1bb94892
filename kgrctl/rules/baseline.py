"""The mined rules as a scorer, with nothing learnt."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph.dataset import Dataset
from ..graph.hiding import View
from ..graph.profiles import Classes
from ..inference.batches import BatchScorer
from ..inference.scores import Scores, with_background
from .evidence import BY_LENGTH, PRECISION, gather
from .mining import Rules

CANDIDATES = 128
AGREEMENT = 0.1  # what the further rules add to the most confident one


class RuleScorer(BatchScorer):
    """An answer that no rule suggests scores 0."""

    batch_size = 256

    def __init__(self, dataset: Dataset) -> None:
        self.graph, self.rules = dataset.on_cpu.graph, Rules.of(dataset)
        self.classes = Classes.single(dataset.entities, dataset.device)

    def scores(self, rows: Tensor) -> Scores:
        asked = rows[:, :2].cpu(), View.of(self.graph, rows.cpu()).hidden
        entity, signs = gather(self.graph, self.rules, *asked, CANDIDATES, analogies=False)
        best, total = (signs[:, :, first:PRECISION:BY_LENGTH] for first in (0, 1))
        score = best.amax(2) + AGREEMENT * total.sum(2).double().log1p().float()
        entity = entity.masked_fill_(entity < 0, self.graph.entities)
        background = torch.zeros(len(rows), 1, device=rows.device)
        return with_background(self.classes, background, entity.to(rows), score.to(rows.device))
