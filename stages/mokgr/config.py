"""MoKGR's options. Equation numbers are the paper's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from kgrctl.config import TrainingConfig, option
from kgrctl.errors import UserError
from kgrctl.stage import registered

# With an edge budget:
RUNS_AT_LEAST = 16  # one node's edges of one relation take at most this part of it
SHORTLIST = 2  # the new nodes that the experts weigh, for each that one may keep


@dataclass(frozen=True, kw_only=True)
class MokgrConfig(TrainingConfig):
    preset: Literal["tuned", "paper"] = option(
        "tuned", "Where unset options come from: our stronger layer, or the paper's model."
    )
    start: Literal["pretrained", "scratch"] = option("scratch", "The network; see the input.")
    text: bool = option(False, "Follow links between entities whose texts are alike.")
    types: bool | None = option(None, "Use entities' types. [default: if the dataset has them]")
    numbers: bool | None = option(None, "Use numbers and dates. [default: if it has them]")

    width: int = option(32, "Hidden width D.", 2, 128)
    attention_width: int = option(5, "Inner width of the attention (13).", 1, 32)
    message: Literal["affine", "additive"] = option("affine", "h * m_r + w_r, or h + w_r (12).")
    query_rank: int = option(
        8, "Ways in which an affine message may vary with the query relation; 0 is none.", high=256
    )
    aggregation: Literal["sum", "mean", "max"] = option("sum", "How messages combine (14).")
    update: Literal["residual", "gru"] = option("residual", "The node update.")
    activation: Literal["identity", "relu", "tanh"] = option("relu", "Applied before the GRU.")
    dropout: float = option(0.0, "Dropout in the node update.", high=0.95)
    profiles: bool = option(True, "Describe entities by their counts of each relation.")
    deep_profiles: bool = option(True, "Encode profiles with normalisation and a residual block.")
    light_profiles: bool = option(
        False, "Encode them by one layer, and score by the count as an answer too."
    )
    decoys: int = option(
        2, "Other queries whose profiles, less their hidden edge, serve as wrong answers.", high=64
    )
    muon: float = option(
        0.7, "Step hidden matrices by Muon, at this multiple of --lr; 0 leaves them to Adam."
    )

    max_length: int = option(5, "L: the longest path, and the number of layers.", 1, 32)
    min_length: int = option(2, "L_min: the shortest length expert.", 1)
    length_experts: bool = option(True, "Mix path lengths per query; off scores layer L alone.")
    top_lengths: int = option(3, "k1: length experts chosen per query, if there are so many.", 1)
    length_temperature: float = option(1.1, "Temperature of the length gate (4).", 1e-3)
    binary_gate: bool = option(False, "Gate each layer in training (17), and stop early (18).")
    stop_threshold: float | None = option(None, "T (18). Automatic: chosen on validation data.")

    pruners: str = option("score,attention,semantic", "The pruning experts, separated by commas.")
    top_pruners: int = option(2, "k2: pruning experts chosen per query and layer.", 1)
    pruner_weights: Literal["gated", "equal"] = option(
        "gated", "Equal uses every listed expert, at a fixed weight."
    )
    pruning_temperature: float = option(1.5, "Temperature of the pruning gate.", 1e-3)
    budget_start: int = option(500, "K_s: new nodes that an expert keeps at first (24).", 1)
    budget_peak: int = option(1000, "K_h: the same at the peak.", 1)
    budget_end: int = option(500, "K_l: the same at the end.", 1)
    budget_turn: int = option(3, "l_i: the layer from which the budget falls.", 1)
    budget_slope: float = option(3.0, "a: how steeply the budget changes.", high=20)
    edge_budget: int = option(
        0, "Edges that a query follows in a layer, by PageRank and attention; 0 is all.", high=2**30
    )

    noise: float | None = option(None, "A fixed epsilon for the gates (3). Automatic: Gaussian.")
    importance_weight: float = option(1e-3, "lambda 1, on the importance losses (10).")
    load_weight: float = option(1e-4, "lambda 2, on the load loss (10).")
    filtered_loss: bool = option(True, "Leave other training answers out of the softmax.")
    skip_isolated: bool | None = option(
        None,
        "Ask for an answer with no other edge only as often as validation does. [default: true]",
    )

    subgraphs: bool = option(False, "Restrict each query to its subject's PPR subgraph (25).")
    max_memory: float | None = option(
        None, "GB for the whole command, or of the GPU. Automatic: a share of what is free.", 1e-6
    )

    def __post_init__(self) -> None:
        if self.length_experts and self.min_length > self.max_length:
            raise UserError(
                f"--min-length ({self.min_length}) cannot exceed --max-length ({self.max_length})."
            )
        if self.start == "scratch" and (self.text or self.types or self.numbers):
            raise UserError(
                "Only the pretrained network reads text, types and numbers. Drop those flags, or "
                "else --start, --preset and the options that shape the network."
            )
        for name in self.pruner_names:
            registered("kgrctl.pruners", name)

    @property
    def pruner_names(self) -> list[str]:
        return list(dict.fromkeys(name.strip() for name in self.pruners.split(",")))

    @property
    def lengths(self) -> range:
        """The layers that may score."""
        return range(
            self.min_length if self.length_experts else self.max_length, self.max_length + 1
        )

    @property
    def features(self) -> list[str]:
        """What the network from scratch reads of entities."""
        return ["profiles"] * self.profiles

    @property
    def most_nodes(self) -> int:
        """That a query can keep. Each pruning expert may keep its own."""
        budgets = map(self.budget, range(1, self.max_length + 1))
        return 1 + len(self.pruner_names) * sum(budgets)

    def limits(self, layer: int) -> tuple[int, int, int]:
        """The edges that a layer follows, in all and in one run; and the new nodes it weighs."""
        fan_out = max(1, self.edge_budget // RUNS_AT_LEAST)
        return self.edge_budget, fan_out, SHORTLIST * self.budget(layer)

    def budget(self, layer: int) -> int:
        """K^l (24), for layers counted from 1."""
        turn = self.budget_turn
        if layer < turn:
            base, distance = self.budget_start, layer - turn / 2
        else:
            base, distance = self.budget_end, 3 * turn / 2 - layer
        sigmoid = (1 + math.tanh(self.budget_slope * distance / 2)) / 2
        return int(base + (self.budget_peak - base) * sigmoid)
