"""Defaults by dataset. Tuned values were chosen on validation data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kgrctl.stage import Values

Facts = Mapping[str, Any]

# Plain Adam at a constant rate, as the base models' authors train.
PLAIN: Values = {"optimizer": "adam", "beta2": 0.999, "weight_decay": 0, "batch_size": 128}
PLAIN |= {"warmup": 0, "cooldown": 0, "clip": 0, "fallback": False}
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
PAPER_WALKER: Values = {"width": 200, "lstm_layers": 3, "rule_prior": 0.5, "lr": 0.001}
PAPER_WALKER |= {"mined": 10**9}
# The paper's beta, gamma and lambda.
PAPER_WEIGHTS = {
    "fb15k237@0.1": (1, 5, 0),
    "fb15k237@0.2": (2, 5, 1e-4),
    "fb15k237@0.3": (1, 1, 1e-3),
    "fb15k237@0.6": (2, 0.1, 0),
    "wd-singer": (1, 1, 1e-3),
    "nell23k": (0.5, 2, 0),
}


COMPLEX: Values = {"width": 512, "lr": 0.02, "n3": 0.08, "epochs": 5, "batch_size": 512}
COMPLEX |= {"anchor_degree": 0, "dropout": 0.0, "smoothing": 0.0}
TUNED_PREDICTOR: dict[str, Values] = {
    "wd-singer": {"backbone": "complex"},  # its answers follow from who is who, not from types
    "fb15k237@0.1": {"epochs": 4},
    "fb15k237@0.2": {"epochs": 5, "anchor_degree": 16, "average": 0.2, "layers": 3, "lr": 0.012}
    | {"width": 96, "input_width": 96, "dropout": 0, "message_dropout": 0, "smoothing": 0},
}
TUNED_JOINT: dict[str, Values] = {
    "wd-singer": {"lr": 0.002, "beta": 0.03},
    "fb15k237@0.2": {"epochs": 1, "lr": 0.002, "beta": 0.03, "average": 0.3},
}


def predictor(given: Values, facts: Facts, device: str) -> Values:
    if given.get("preset") == "paper":
        schedule = {"epochs": 500, "validations": 500, "patience": 25, "lr": _paper_rate(facts)}
        return PLAIN | PAPER_PREDICTOR | schedule
    values = {"batch_size": 256, "epochs": _epochs(facts, 6), "lr": 0.015, "validations": 5}
    values |= TUNED_PREDICTOR.get(facts.get("benchmark") or "", {})
    return _fitted(
        values | (COMPLEX if (values | given).get("backbone") == "complex" else {}), facts
    )


def walker(given: Values, facts: Facts, device: str) -> Values:
    if given.get("preset") == "paper":
        return PLAIN | PAPER_WALKER | {"epochs": 100, "validations": 50, "patience": 10}
    return _fitted(
        {"batch_size": 256, "epochs": _epochs(facts, 2), "lr": 0.005, "validations": 3}, facts
    )


def joint(given: Values, facts: Facts, device: str) -> Values:
    benchmark = facts.get("benchmark") or ""
    if given.get("preset") == "paper":
        weights = zip(
            ("beta", "gamma", "entropy"), PAPER_WEIGHTS.get(benchmark, (1, 1, 0)), strict=True
        )
        schedule = {"epochs": 100, "validations": 100, "patience": 25, "lr": _paper_rate(facts)}
        return PLAIN | schedule | dict(weights) | {"samples": 1}
    values = {"batch_size": 256, "epochs": _epochs(facts, 3), "lr": 0.005, "validations": 3}
    return _fitted(values | {"beta": 0.1, "gamma": 10} | TUNED_JOINT.get(benchmark, {}), facts)


def _epochs(facts: Facts, usual: int) -> float:
    """Fewer passes over a graph that is much larger than the sparse benchmarks."""
    return round(usual * min(1, 100_000 / facts.get("train", 1)), 2)


def _paper_rate(facts: Facts) -> float:
    return 0.001 if (facts.get("benchmark") or "").startswith("fb15k237") else 0.005


def _fitted(values: Values, facts: Facts) -> Values:
    """A batch hides its own edges, so it must be a small part of the graph."""
    return values | {"batch_size": max(4, min(values["batch_size"], facts.get("train", 0) // 25))}
