"""LR-GCN: a predictor for sparse graphs that learns from a walker's paths and rules."""

from kgrctl.pipeline.stage import TEXT
from kgrctl.stage import Input, Stage

from . import presets
from .config import JointConfig, PredictorConfig, WalkerConfig

pretrain_gnn = Stage(
    name="pretrain-gnn",
    help="Train LR-GCN's predictor: CompGCN or ComplEx.",
    version=3,
    config=PredictorConfig,
    run=f"{__name__}.predictor.task:train",
    kind="model",
    parallel=True,
    reads_attributes=False,
    default_name="gnn",
    inputs=(TEXT,),
    preset=presets.predictor,
    search=("lr=0.002:0.05:log", "dropout=0:0.4", "smoothing=0:0.3", "anchor_degree=0,4,8,16"),
    scorer=f"{__name__}.predictor.task:load",
)

pretrain_rl = Stage(
    name="pretrain-rl",
    help="Train LR-GCN's walker, mine its paths and weigh its rules.",
    version=3,
    config=WalkerConfig,
    run=f"{__name__}.walker.task:train",
    kind="model",
    parallel=True,
    reads_attributes=False,
    default_name="rl",
    graphs="same entities",
    inputs=(
        Input(
            "gnn",
            "The model that shapes rewards. [default: gnn, trained if missing]",
            made_by="pretrain-gnn",
            needed=lambda config: config.shaping,
            time_share=0.5,
        ),
    ),
    preset=presets.walker,
    search=("lr=0.001:0.02:log", "entropy=0.001:0.1:log", "action_dropout=0.1:0.9"),
    scorer=f"{__name__}.walker.task:load",
    path_notes={"rule_weight": float},
)

train_lrgcn = Stage(
    name="train-lrgcn",
    help="Train LR-GCN: refine a predictor with a walker's paths and rules.",
    version=3,
    config=JointConfig,
    run=f"{__name__}.joint.task:train",
    kind="model",
    parallel=True,
    reads_attributes=False,
    default_name="lrgcn",
    inputs=(
        Input(
            "gnn",
            "The predictor to start from. [default: gnn, trained if missing]",
            made_by="pretrain-gnn",
            only_maker=True,
            time_share=0.4,
        ),
        Input(
            "rl",
            "The walker whose paths teach it. [default: rl, trained if missing]",
            made_by="pretrain-rl",
            only_maker=True,
            time_share=0.2,
        ),
    ),
    preset=presets.joint,
    search=("lr=0.0005:0.01:log", "beta=0.01:2:log", "gamma=0.5:30:log"),
    scorer=f"{__name__}.joint.scorer:SupportedScorer",
)
