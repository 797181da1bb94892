"""Open a stored model, whichever release wrote it."""

from __future__ import annotations

import math
import re
from dataclasses import replace

import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, Card, read_tensors
from kgrctl.store import Artifact

from .context import Subgraphs
from .model import MoKGR
from .pretrained.attributes import Attributes
from .pretrained.model import Pretrained
from .pretrained.scorer import PretrainedScorer
from .scorer import MokgrScorer
from .starts import stored_config

# Up to version 3, a layer held its relations' vectors itself.
EARLIER_NAME = re.compile(r"(layers\.\d+)\.(relation|scale|mix|basis)")


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> MokgrScorer | PretrainedScorer:
    config, card = stored_config(artifact), Card.read(artifact)
    memory = min(runtime.memory(), (config.max_memory or math.inf) * 1e9)
    if config.start == "pretrained":
        vectors = artifact.input("vectors") if config.text else None
        attributes = Attributes(dataset, card.features, vectors)
        known = card.places(attributes.linked), attributes
        tuned = Pretrained.of(weights_of(artifact), runtime.kernels, config, *known)
        return PretrainedScorer(tuned.to(runtime.device), attributes, memory)
    if card.hides_pairs is None:
        trained_on = Dataset.load(artifact.input("data"), torch.device("cpu"))
        hide = artifact.config.get("hide")
        pairs = hide == "pair" if hide else trained_on.pairs_apart
        card = replace(card, features=config.features, hides_pairs=pairs)
    model = MoKGR(config, card, runtime.kernels)
    model.load_state_dict(weights_of(artifact))
    subgraphs = Subgraphs.of(artifact.input("ppr")) if "ppr" in artifact.inputs else None
    return model.to(runtime.device).bind(dataset, subgraphs, memory)


def weights_of(model: Artifact) -> dict[str, Tensor]:
    return {_current(name): tensor for name, tensor in read_tensors(model.path / WEIGHTS).items()}


def _current(name: str) -> str:
    if found := EARLIER_NAME.fullmatch(name):
        return f"{found[1]}.relations.{found[2].replace('relation', 'shift')}"
    return name
