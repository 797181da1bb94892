"""Defaults by dataset and device. Tuned values were chosen on validation data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kgrctl.stage import Values


def _budgets(peak: int) -> Values:
    return {"budget_start": peak // 2, "budget_peak": peak, "budget_end": peak // 2}


# The authors' settings. Their epoch covers only the share of triples that is held out as queries.
_REFERENCE = (
    "lr",
    "decay",
    "weight_decay",
    "width",
    "dropout",
    "activation",
    "batch_size",
    "share",
)
PAPER = {
    "family": (0.0036, 0.999, 1.7e-5, 48, 0.29, "relu", 20, 0.1),
    "umls": (0.0012, 0.998, 1.4e-4, 64, 0.01, "tanh", 10, 0.1),
    "wn18rr": (0.003, 0.994, 1.4e-4, 64, 0.02, "identity", 50, 0.04),
    "fb15k237": (0.0009, 0.9938, 8e-5, 48, 0.039, "relu", 10, 0.01),
    "nell995": (0.0011, 0.9938, 8.9e-5, 48, 0.259, "relu", 10, 0.05),
    "yago3-10": (0.001, 0.943, 9.5e-4, 64, 0.195, "relu", 5, 0.005),
}
PAPER_MODEL: Values = {
    "message": "additive",
    "update": "gru",
    "profiles": False,
    "filtered_loss": False,
    "skip_isolated": False,
    "binary_gate": True,
    "max_length": 8,
    "top_lengths": 4,
    **_budgets(2000),
    "optimizer": "adam",
    "beta2": 0.999,
    "warmup": 0,
    "clip": 0,
}
PAPER_EPOCHS = 300

DEVICES: dict[str, Values] = {
    "cpu": {"width": 32, "batch_size": 32, **_budgets(300)},
    "cuda": {"width": 64, "batch_size": 128, "max_length": 8, "top_lengths": 4, **_budgets(1000)},
}
QUERIES = {"cpu": 200_000, "cuda": 1_000_000}  # what a graph without a preset trains on
TUNED: dict[tuple[str, str], Values] = {}


def preset(given: Values, facts: Mapping[str, Any], device: str) -> Values:
    benchmark = facts.get("benchmark") or ""
    if given.get("preset") == "paper":
        return _paper(benchmark)
    epochs = QUERIES[device] / (2 * facts.get("train", 1))
    values = DEVICES[device] | {"epochs": min(round(epochs, 2), 30)}
    return values | TUNED.get((benchmark, device), {})


def _paper(benchmark: str) -> Values:
    values: Values = dict(zip(_REFERENCE, PAPER.get(benchmark, PAPER["wn18rr"]), strict=True))
    share = values.pop("share")
    values |= {"lr_decay": round(values.pop("decay") ** (1 / share), 6)}
    values |= {"epochs": round(PAPER_EPOCHS * share, 6)}
    values["weight_decay"] /= values["batch_size"]  # their loss is a sum, ours a mean
    if benchmark == "yago3-10":
        values |= {"attention_width": 2, "min_length": 1, "top_lengths": 6}
    return PAPER_MODEL | values
