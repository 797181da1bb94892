"""Options of LR-GCN's three stages. Equation numbers are the paper's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kgrctl.config import TrainingConfig, option
from kgrctl.errors import UserError
from kgrctl.stage import registered


@dataclass(frozen=True, kw_only=True)
class SharedConfig(TrainingConfig):
    preset: Literal["tuned", "paper"] = option(
        "tuned", "Where unset options come from: our settings, or the paper's."
    )
    precision: Literal["float32", "bfloat16"] | None = option(
        None, "Of the networks' matrix products. Automatic: bfloat16 if the hardware has it."
    )


@dataclass(frozen=True, kw_only=True)
class PredictorConfig(SharedConfig):
    backbone: str = option("compgcn", "compgcn, complex, or one from a plug-in.")
    loss: Literal["softmax", "bce"] = option(
        "softmax", "A filtered softmax per triple, or binary cross-entropy per query (2)."
    )
    smoothing: float = option(0.1, "Label smoothing.", high=0.9)
    prior: bool = option(True, "Add terms for a relation's usual answers, and for adjacency.")
    width: int = option(64, "Width of the encoded entities and relations.", 2, 8192)
    dropout: float = option(0.1, "Dropout on encoded entities, and within the decoder.", high=0.95)
    text: bool = option(False, "Add each entity's text to its vector.")
    text_dropout: float = option(0.5, "Dropout within the network that does so.", high=0.95)

    input_width: int = option(64, "CompGCN: width of the embeddings.", 2, 4096)
    layers: int = option(2, "CompGCN: layers.", 1, 32)
    composition: Literal["sub", "mult", "corr"] = option(
        "sub", "CompGCN: subtraction, multiplication or circular correlation."
    )
    normalisation: Literal["receiver", "total", "directed"] = option(
        "receiver", "CompGCN: the degrees that scale a message. Directed ones silence many edges."
    )
    message_dropout: float = option(0.1, "CompGCN: dropout on summed messages.", high=0.95)
    hide_edges: bool = option(True, "CompGCN: keep a batch's own triples out of the graph.")
    anchor_degree: int = option(
        8, "CompGCN: entities with fewer edges share one embedding, and are known by their edges."
    )
    filters: int = option(16, "ConvE: convolution filters.", 1, 4096)
    kernel_size: int = option(3, "ConvE: their height and width.", 1)

    n3: float = option(0.05, "ComplEx: weight of the N3 penalty.")
    relation_prediction: float = option(0.25, "ComplEx: weight of predicting the relation.")

    def __post_init__(self) -> None:
        registered("kgrctl.backbones", self.backbone)
        if self.backbone == "complex" and self.width % 2:
            raise UserError("ComplEx needs an even --width: half is real and half imaginary.")
        if self.backbone == "compgcn" and self.image[0] < self.kernel_size:
            raise UserError(
                f"--width {self.width} makes a {self.image[0]} x {self.image[1]} image, too small "
                f"for --kernel-size {self.kernel_size}. Change either."
            )

    @property
    def image(self) -> tuple[int, int]:
        """The squarest shape for ConvE's interleaved subject and relation."""
        size = 2 * self.width
        height = max(h for h in range(1, int(size**0.5) + 1) if size % h == 0)
        return height, size // height


@dataclass(frozen=True, kw_only=True)
class WalkerConfig(SharedConfig):
    width: int = option(64, "Width of the embeddings and of the LSTM.", 2, 4096)
    lstm_layers: int = option(1, "Layers of the LSTM.", 1, 32)
    steps: int = option(3, "Steps in a walk; staying put is one of the actions.", 1, 6)
    bandwidth: int = option(400, "Edges offered at an entity: those to the highest PageRank.", 1)
    embedding_dropout: float = option(0.3, "Dropout on embeddings.", high=0.95)
    dropout: float = option(0.1, "Dropout within the policy network.", high=0.95)
    rollouts: int = option(20, "Walks sampled for each training query.", 1, 4096)
    action_dropout: float = option(0.5, "Chance that sampling overlooks an action.", high=1)
    entropy: float = option(0.02, "Weight of the entropy bonus.")
    shaping: bool = option(True, "Reward a wrong answer with the predictor's probability.")
    beam: int = option(128, "Beam width when ranking.", 1, 2**16)
    paths: int = option(20, "Paths mined for each directed training triple.", 1, 4096)
    mined: int = option(200_000, "Directed training triples to mine, at most; drawn at random.", 1)
    rule_prior: float | None = option(
        None, "A rule's precision before any evidence. Automatic: that of all paths.", 1e-6, 1
    )
    rule_weights: bool = option(True, "Rank paths by their rules' weights too: MLN-RL (3).")


@dataclass(frozen=True, kw_only=True)
class JointConfig(SharedConfig):
    lrc: bool = option(True, "Long-range convolution (6).")
    kd: bool = option(True, "Knowledge distillation (10) and the M-step (12).")
    beta: float = option(1.0, "Weight of the long-range loss (13).")
    gamma: float = option(1.0, "Weight of the distillation loss (13).")
    entropy: float = option(0.0, "lambda: the weight of the entropy term (10).")
    samples: float = option(0.5, "Virtual facts, and path edges, sampled per query.", 1e-3, 1000)
    m_step: Literal["logistic", "literal"] = option(
        "logistic", "Move each rule's logit towards its evidence, or apply (12) as printed."
    )
    rule_lr: float = option(0.1, "Step size of the M-step.")
