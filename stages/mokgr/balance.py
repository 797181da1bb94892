"""Keep the experts in use, and count how much each is used."""

from __future__ import annotations

import torch
from torch import Tensor

from kgrctl.training import collectives

from .config import MokgrConfig
from .gates import imbalance
from .listing import Outcome


class Balance:
    def __init__(self, config: MokgrConfig, device: torch.device) -> None:
        self.config = config
        self.experts = {"length": config.lengths, "pruner": config.pruner_names}
        self.usage = {k: torch.zeros(len(v), device=device) for k, v in self.experts.items()}

    def __call__(self, *outcomes: Outcome) -> Tensor:
        """The weighted importance (8) and load (9) losses, over the batches of all ranks."""
        config = self.config
        sums = collectives.all_reduce_sum(torch.cat(list(map(self._amounts, outcomes))).sum(0))
        count = len(config.lengths)
        weights, load, pruning = (
            sums[:count],
            sums[count : 2 * count],
            sums[2 * count :].view(config.max_length, -1),
        )
        for kind, amounts in (("length", weights), ("pruner", pruning.sum(0))):
            self.usage[kind] += amounts.detach()
        importance = imbalance(weights) + imbalance(pruning).sum()
        queries = weights.detach().sum()  # each query's weights sum to 1
        total = config.importance_weight * importance + config.load_weight * imbalance(load)
        return (total / queries).float()

    def _amounts(self, outcome: Outcome) -> Tensor:
        """For each query: the length experts' weights and loads, then each layer's pruners'."""
        config, lengths = self.config, outcome.lengths
        idle = lengths.weights.new_zeros(len(lengths.weights), len(config.pruner_names))
        layers = [outcome.pruning.get(length, idle) for length in range(1, config.max_length + 1)]
        return torch.cat([lengths.weights, lengths.load, *layers], 1)

    def shares(self) -> dict[str, float]:
        """Each expert's share of its gate's weight."""
        figures: dict[str, float] = {}
        for kind, names in self.experts.items():
            amounts = self.usage[kind]
            shares = (amounts / amounts.sum().clamp(min=1e-9)).tolist()
            amounts.zero_()
            figures |= {f"{kind}_{name}": x for name, x in zip(names, shares, strict=True)}
        return figures
