"""MoKGR: path reasoning with mixtures of length and pruning experts."""

from kgrctl.pipeline.stage import TEXT
from kgrctl.stage import Input, Stage

from .config import MokgrConfig
from .presets import preset
from .pretrained import CARD, NOTES

stage = Stage(
    name="train-mokgr",
    help="Train MoKGR, a path reasoner with mixtures of length and pruning experts.",
    version=4 + CARD["version"],
    config=MokgrConfig,
    run=f"{__name__}.training:train",
    kind="model",
    default_name="mokgr",
    preset=preset,
    scorer=f"{__name__}.stored:load",
    graphs="same relations",
    parallel=True,
    reads_attributes=lambda config: bool(config.types or config.numbers),
    search=("lr=0.001:0.02:log", "weight_decay=0.001:0.5:log", "muon=0:1.5"),
    path_notes=NOTES,
    inputs=(
        Input(
            "start",
            "An earlier MoKGR to update, pretrained, or scratch. [default: pretrained, unless "
            "an option or the preset asks for another network]",
            portable=True,
            earlier=True,
            optional=True,
        ),
        TEXT,
        Input(
            "ppr",
            "The PageRank that restricts queries. [default with --subgraphs: ppr, made if missing]",
            kind="ppr",
            made_by="ppr",
            needed=lambda config: config.subgraphs,
        ),
    ),
)
