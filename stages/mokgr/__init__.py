"""MoKGR: path reasoning with mixtures of length and pruning experts."""

from kgrctl.stage import Input, Stage

from .config import MokgrConfig
from .presets import preset

stage = Stage(
    name="train-mokgr",
    help="Train MoKGR, a path reasoner with mixtures of length and pruning experts.",
    version=4,
    config=MokgrConfig,
    run=f"{__name__}.task:train",
    kind="model",
    default_name="mokgr",
    preset=preset,
    scorer=f"{__name__}.stored:load",
    graphs="same relations",
    parallel=True,
    reads_attributes=False,
    search=("lr=0.001:0.02:log", "weight_decay=0.001:0.5:log", "muon=0:1.5", "max_length=3:6"),
    inputs=(
        Input(
            "ppr",
            "The PageRank that restricts queries. [default with --subgraphs: ppr, made if missing]",
            kind="ppr",
            made_by="ppr",
            needed=lambda config: config.subgraphs,
        ),
    ),
)
