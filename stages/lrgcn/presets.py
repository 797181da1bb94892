"""Defaults by dataset. Tuned values were chosen on validation data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kgrctl.stage import Values

Facts = Mapping[str, Any]

# Plain Adam at a constant rate, as the base models' authors train.
PLAIN: Values = {"optimizer": "adam", "beta2": 0.999, "weight_decay": 0, "batch_size": 128}
PLAIN |= {"warmup": 0, "cooldown": 0, "clip": 0, "precision": "float32"}
PAPER_PREDICTOR: Values = {
    "loss": "bce",
    "prior": False,
    "width": 200,
    "input_width": 100,
    "composition": "corr",
    "normalisation": "directed",
    "hide_edges": False,
    "anchor_degree": 0,
    "layers": 1,
    "dropout": 0.3,
    "filters": 200,
    "kernel_size": 7,
}
PAPER_WALKER: Values = {"width": 200, "lstm_layers": 3, "lr": 0.001}
# The paper's beta, gamma and lambda.
PAPER_WEIGHTS = {
    "fb15k237@0.1": (1, 5, 0),
    "fb15k237@0.2": (2, 5, 1e-4),
    "fb15k237@0.3": (1, 1, 1e-3),
    "fb15k237@0.6": (2, 0.1, 0),
    "wd-singer": (1, 1, 1e-3),
    "nell23k": (0.5, 2, 0),
}


def predictor(given: Values, facts: Facts, device: str) -> Values:
    if given.get("preset") == "paper":
        schedule = {"epochs": 500, "validations": 500, "patience": 25, "lr": _paper_rate(facts)}
        return PLAIN | PAPER_PREDICTOR | schedule
    values = {"batch_size": _batch(facts, 256), "epochs": 6, "lr": 0.015, "validations": 5}
    if given.get("backbone") == "complex":
        values |= {"batch_size": _batch(facts, 512), "width": 256, "lr": 0.02, "anchor_degree": 0}
        values |= {"dropout": 0.0, "smoothing": 0.0}
    return values


def walker(given: Values, facts: Facts, device: str) -> Values:
    if given.get("preset") == "paper":
        return PLAIN | PAPER_WALKER | {"epochs": 100, "validations": 50, "patience": 10}
    return {"batch_size": _batch(facts, 256), "epochs": 3, "lr": 0.005, "validations": 4}


def joint(given: Values, facts: Facts, device: str) -> Values:
    if given.get("preset") == "paper":
        weights = PAPER_WEIGHTS.get(facts.get("benchmark") or "", (1, 1, 0))
        schedule = {"epochs": 100, "validations": 100, "patience": 25, "lr": _paper_rate(facts)}
        named = dict(zip(("beta", "gamma", "entropy"), weights, strict=True))
        return PLAIN | schedule | named | {"samples": 1}
    return {"batch_size": _batch(facts, 256), "epochs": 3, "lr": 0.005, "validations": 4}


def _paper_rate(facts: Facts) -> float:
    return 0.001 if (facts.get("benchmark") or "").startswith("fb15k237") else 0.005


def _batch(facts: Facts, largest: int) -> int:
    """A batch hides its own edges, so it must be a small part of the graph."""
    return max(4, min(largest, facts.get("train", 0) // 25))
