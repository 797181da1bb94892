"""MoKGR: path reasoning with mixtures of length and pruning experts."""

from kgrctl.stage import Stage

from .config import MokgrConfig
from .presets import preset

stage = Stage(
    name="train-mokgr",
    help="Train MoKGR, a path reasoner with mixtures of length and pruning experts.",
    version=1,
    config=MokgrConfig,
    run=f"{__name__}.task:train",
    kind="model",
    default_name="mokgr",
    preset=preset,
    scorer=f"{__name__}.task:load",
)
