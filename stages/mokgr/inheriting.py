"""Give a model the weights of one that knew other relations."""

from __future__ import annotations

import re

import torch
from torch import Tensor, nn


def inherit(
    model: nn.Module,
    weights: dict[str, Tensor],
    rows: list[int],
    by_relation: re.Pattern[str],
    scale: float = 1,
) -> None:
    """`rows` is as from `Card.places`. A relation that the weights lack keeps the model's own row,
    times `scale`."""
    row, found = torch.tensor(rows, dtype=torch.int64), dict(weights)
    for name, fresh in model.state_dict().items():
        if by_relation.fullmatch(name):
            found[name] = scale * fresh
            if name in weights:
                found[name][row >= 0] = weights[name][row[row >= 0]].to(fresh.device)
    model.load_state_dict(found)
