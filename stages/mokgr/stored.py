"""Open a stored model, whichever release wrote it."""

from __future__ import annotations

import math
import re
from dataclasses import replace

import torch

from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, Card, read_tensors
from kgrctl.stage import Values
from kgrctl.store import Artifact

from .config import MokgrConfig
from .context import Subgraphs
from .model import MoKGR
from .scorer import MokgrScorer

VERSION_1: Values = {"query_rank": 0, "deep_profiles": False, "muon": 0}  # it had no such options
# Up to version 3, a layer held its relations' vectors itself.
EARLIER_NAME = re.compile(r"(layers\.\d+)\.(relation|scale|mix|basis)")


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> MokgrScorer:
    options = (VERSION_1 if artifact.manifest["version"] == 1 else {}) | artifact.config
    card, hide = Card.read(artifact), options.pop("hide", None)
    config = MokgrConfig.of(options)
    if card.hides_pairs is None:
        trained_on = Dataset.load(artifact.input("data"), torch.device("cpu"))
        pairs = hide == "pair" if hide else trained_on.pairs_apart
        card = replace(card, features=config.features, hides_pairs=pairs)
    model = MoKGR(config, card, runtime.kernels)
    weights = read_tensors(artifact.path / WEIGHTS)
    model.load_state_dict({_current(name): tensor for name, tensor in weights.items()})
    subgraphs = Subgraphs.of(artifact.input("ppr")) if "ppr" in artifact.inputs else None
    memory = min(runtime.memory(), (config.max_memory or math.inf) * 1e9)
    return model.to(runtime.device).bind(dataset, subgraphs, memory)


def _current(name: str) -> str:
    if found := EARLIER_NAME.fullmatch(name):
        return f"{found[1]}.relations.{found[2].replace('relation', 'shift')}"
    return name
