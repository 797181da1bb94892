"""Defaults by dataset. The values are in presets.toml."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kgrctl.config import read_toml
from kgrctl.stage import Values

Counts = Mapping[str, Any]  # the results of `prep`
TABLES = read_toml(Path(__file__).with_suffix(".toml"))
LIMITS, PAPER = TABLES["limits"], TABLES["paper"]


def predictor(given: Values, data: Counts, device: str) -> Values:
    if given.get("preset") == "paper":
        return PAPER["optimiser"] | PAPER["predictor"] | _paper_rate(data)
    values = _tuned("predictor", data)
    if (values | given).get("backbone") == "complex":
        values |= TABLES["predictor"]["complex"]
    return _with_small_batches(values, data)


def walker(given: Values, data: Counts, device: str) -> Values:
    if given.get("preset") == "paper":
        return PAPER["optimiser"] | PAPER["walker"]
    return _with_small_batches(_tuned("walker", data), data)


def joint(given: Values, data: Counts, device: str) -> Values:
    if given.get("preset") == "paper":
        weights = PAPER["weights"].get(data.get("benchmark"), {})
        return PAPER["optimiser"] | PAPER["joint"] | _paper_rate(data) | weights
    return _with_small_batches(_tuned("joint", data), data)


def _tuned(stage: str, data: Counts) -> Values:
    usual, share = TABLES[stage]["usual"], min(1, LIMITS["usual_triples"] / data.get("train", 1))
    own = TABLES[stage]["benchmark"].get(data.get("benchmark"), {})
    return usual | {"epochs": round(usual["epochs"] * share, 2)} | own


def _paper_rate(data: Counts) -> Values:
    graph = (data.get("benchmark") or "").partition("@")[0]
    return {"lr": PAPER["lr"].get(graph, PAPER["lr"]["usual"])}


def _with_small_batches(values: Values, data: Counts) -> Values:
    most = 2 * data.get("train", 0) // LIMITS["steps_per_epoch"]
    return values | {"batch_size": max(4, min(values["batch_size"], most))}
