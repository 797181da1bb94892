"""MoKGR for any graph: it knows relations by their statistics, not by their names."""

from pathlib import Path

from kgrctl.config import DeviceConfig, read_toml
from kgrctl.stage import Stage

from .config import PretrainConfig

SHIPPED = Path(__file__).with_name("shipped")
CARD = read_toml(SHIPPED / "card.toml")
NOTES = {"confidence": float, "support": int}

pretrain = Stage(
    name="pretrain-mokgr",
    help="Pretrain a MoKGR for any graph, in episodes from several graphs and from generated ones.",
    version=1,
    config=PretrainConfig,
    run=f"{__name__}.task:pretrain",
    kind="model",
    default_name="pretrained-mokgr",
    preset=lambda given, data, device: {
        "epochs": 12,
        "batch_size": 64,
        "average": 0.15,
        "validations": 4,
        "fallback": False,
    },
    several_datasets=True,
    scorer=f"{__name__}.scorer:load",
    graphs="any",
    path_notes=NOTES,
    parallel=True,
    reads_attributes=False,
)

fit_pretrained = Stage(
    name="fit-pretrained",
    help="Fit the pretrained MoKGR's probabilities to a graph. Naming the model runs this.",
    version=CARD["version"],
    config=DeviceConfig,
    run=f"{__name__}.fitting:fit",
    kind="model",
    default_name="pretrained",
    scorer=f"{__name__}.scorer:load",
    graphs="any",
    path_notes=NOTES,
    automatic=True,
    reads_attributes=False,
    updates_data=False,
)
