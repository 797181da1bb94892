"""What training starts from, and the options that this fixes.

There are two networks. The pretrained one knows relations by their statistics. The one that starts
from scratch knows them by name, and its shape is the user's to choose.
"""

from __future__ import annotations

from dataclasses import asdict, fields

from kgrctl.config import TrainingConfig, flag
from kgrctl.errors import UserError
from kgrctl.stage import Values
from kgrctl.store import Artifact

from .config import MokgrConfig
from .pretrained import CARD, fit_pretrained, pretrain
from .pretrained.config import Shape

# The options that weights depend on, and those that only the network from scratch has.
SHAPE = (
    *("width", "attention_width", "message", "query_rank", "aggregation", "update", "activation"),
    *("profiles", "deep_profiles", "light_profiles", "max_length", "min_length"),
    *("length_experts", "binary_gate", "pruners"),
)
SCRATCH_ONLY = "decoys", "subgraphs", "stop_threshold"
ATTRIBUTES = "text", "types", "numbers"  # only the pretrained network reads them
VERSION_1: Values = {"query_rank": 0, "deep_profiles": False, "muon": 0}  # it had no such options
PRETRAINING = pretrain.name, fit_pretrained.name  # their models know no relation by name
SHIPPED_SHAPE = Shape(**CARD["shape"])


def needs_scratch(given: Values, inputs: dict[str, Artifact]) -> bool:
    """Whether the user has asked for a network of their own."""
    return "ppr" in inputs or any(name in given for name in (*SHAPE, *SCRATCH_ONLY))


def stored_config(model: Artifact) -> MokgrConfig:
    """That of any MoKGR, whichever stage and release made it."""
    if model.stage in PRETRAINING:
        from kgrctl.store.arrays import read_arrays

        return Shape(*read_arrays(model.path / "weights.h5")["shape"].tolist()).config
    if model.stage != "train-mokgr":
        raise UserError(f"--start needs a MoKGR, not a result of {model.stage}.")
    options = (VERSION_1 if model.manifest["version"] == 1 else {}) | model.config
    options.pop("hide", None)
    return MokgrConfig.of(options)


def inherited(start: MokgrConfig, given: Values, inputs: dict[str, Artifact]) -> Values:
    """The start's options for the model. The user may change those that no weight depends on."""
    values, pretrained = asdict(start), start.start == "pretrained"
    fixed = "start", *SHAPE, *ATTRIBUTES, *(SCRATCH_ONLY if pretrained else ())
    advice = "Drop that option, or give --start scratch."
    for name in fixed:
        if given.get(name, values[name]) != values[name]:
            raise UserError(
                f"The start has {flag(name)} {values[name]}, not {given[name]}. {advice}"
            )
    if pretrained and "ppr" in inputs:
        raise UserError(f"The pretrained network takes no --ppr. {advice}")
    of_a_run = {each.name for each in fields(TrainingConfig)} | {"max_memory", "muon"}
    return {name: value for name, value in values.items() if name not in of_a_run}
