"""The options of pretraining."""

from __future__ import annotations

from dataclasses import dataclass, fields

from kgrctl.config import TrainingConfig, option

from ..config import MokgrConfig

LENGTH_EXPERTS, CHOSEN = 3, 2


@dataclass(frozen=True)
class Shape:
    """Stored weights hold these numbers in this order."""

    width: int
    max_length: int
    budget: int
    edge_budget: int
    seeds: int

    @property
    def config(self) -> MokgrConfig:
        return MokgrConfig(
            start="pretrained",
            width=self.width,
            max_length=self.max_length,
            min_length=max(self.max_length - LENGTH_EXPERTS + 1, 1),
            top_lengths=CHOSEN,
            edge_budget=self.edge_budget,
            light_profiles=True,
            **dict.fromkeys(["budget_start", "budget_peak", "budget_end"], self.budget),  # type: ignore[arg-type]
        )


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(TrainingConfig):
    width: int = option(32, "Hidden width D.", 2, 128)
    max_length: int = option(4, "Layers. The last three are the length experts.", 1, 32)
    budget: int = option(48, "New nodes that a pruning expert keeps in a layer.", 1)
    edge_budget: int = option(2048, "Edges that a query follows in a layer.", 1, 2**30)
    seeds: int = option(48, "Answers favoured by rules, from which the search starts too.", 1, 1024)
    generated: float = option(0.15, "The share of episodes whose graph is generated.", high=1)

    @property
    def shape(self) -> Shape:
        return Shape(*(getattr(self, each.name) for each in fields(Shape)))
