"""Give pretrained weights more layers, for a graph whose answers lie far away."""

from __future__ import annotations

import re
from dataclasses import astuple, replace

import torch
from torch import Tensor

from .config import LENGTH_EXPERTS, Shape

OF_A_LAYER = re.compile(r"(layers|pruning_gates)\.(\d+)\.(.*)")


def deepened(weights: dict[str, Tensor], layers: int) -> dict[str, Tensor]:
    """The first length expert's layer is repeated, so the last layers are still the experts."""
    shape = Shape(*weights["shape"].tolist())
    repeated = max(shape.max_length - LENGTH_EXPERTS, 0)
    origin = sorted([*range(shape.max_length), *[repeated] * (layers - shape.max_length)])
    found = {"shape": torch.tensor(astuple(replace(shape, max_length=layers)))}
    for name, tensor in weights.items():
        if part := OF_A_LAYER.fullmatch(name):
            copies = (place for place, old in enumerate(origin) if old == int(part[2]))
            found |= {f"{part[1]}.{place}.{part[3]}": tensor for place in copies}
        elif name.startswith("encoder.tables."):  # first for the profiles, then layer by layer
            by_layer = tensor[shape.width :].chunk(shape.max_length)
            found[name] = torch.cat([tensor[: shape.width], *(by_layer[old] for old in origin)])
        else:
            found.setdefault(name, tensor)
    return found
