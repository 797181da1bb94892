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
    "query_rank": 0,
    "muon": 0,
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
    "fallback": False,
}
PAPER_EPOCHS = 300

DEVICES: dict[str, Values] = {
    "cpu": {"width": 32, "batch_size": 64, "average": 0.2, **_budgets(300)},
    "cuda": {"width": 64, "batch_size": 128, "average": 0.2, **_budgets(1000)},
}
WORK = {"cpu": 2e9, "cuda": 6e10}  # node updates that a graph without a preset may cost
LARGE: Values = {"subgraphs": True, "max_length": 4}
_UMLS: Values = {"max_length": 4, "profiles": False, "width": 64, "lr": 0.003, "epochs": 5}
_UMLS |= {"query_rank": 0, "muon": 0}
_DEEP: Values = {"max_length": 9, "top_lengths": 4, **_budgets(600)}
_FREEBASE: Values = {"max_length": 4, "query_rank": 16, "muon": 1}
_SPARSE: Values = {"query_rank": 0, "muon": 1}
_THINNED: Values = _SPARSE | {"deep_profiles": False}  # the deep ones learn entities by heart
TUNED: dict[tuple[str, str], Values] = {
    ("umls", "cpu"): _UMLS | {"batch_size": 16},
    ("umls", "cuda"): _UMLS | {"batch_size": 32},
    ("family", "cpu"): {"max_length": 4, "epochs": 3},
    ("family", "cuda"): {"max_length": 4, "epochs": 6},
    ("wn18rr", "cpu"): {"max_length": 5, "epochs": 1, "muon": 0.5, "lr": 0.007},
    ("wn18rr", "cuda"): _DEEP | {"epochs": 3.3, "muon": 0.5, "batch_size": 256, "lr": 0.006},
    ("fb15k237", "cuda"): _FREEBASE | {"epochs": 0.72, "skip_isolated": False},
    ("fb15k237@0.1", "cpu"): _THINNED | {"max_length": 3, "epochs": 1.2},
    ("fb15k237@0.2", "cpu"): _THINNED | {"max_length": 4, "epochs": 1.5},
    ("fb15k237@0.2", "cuda"): _THINNED | {"max_length": 5, "epochs": 1.5},
    ("nell23k", "cpu"): _SPARSE | {"max_length": 3, "epochs": 2, "batch_size": 32},
    ("nell23k", "cuda"): _SPARSE | {"max_length": 4, "epochs": 2, "batch_size": 64},
    ("wd-singer", "cpu"): _SPARSE | {"max_length": 6, "epochs": 3, "batch_size": 32},
}
# On these, a GPU's larger model validates worse.
TUNED |= {
    (name, "cuda"): DEVICES["cpu"] | TUNED[name, "cpu"] for name in ("fb15k237@0.1", "wd-singer")
}


def preset(given: Values, facts: Mapping[str, Any], device: str) -> Values:
    benchmark = facts.get("benchmark") or ""
    if given.get("preset") == "paper":
        return _paper(benchmark)
    if tuned := TUNED.get((benchmark, device)):
        # A tuned run has a known length, so it does not stop while its learning rate is high.
        # Decoys guard against other graphs, which a benchmark's model is not meant for.
        values = DEVICES[device] | tuned | {"patience": 10, "decoys": 0}
    elif "profile" in facts:
        values = DEVICES[device] | _from_profile(facts, device)
    else:  # the dataset is not prepared yet, and only the user's own options are being checked
        return {"max_length": max(2, given.get("min_length", 0))}
    if values["max_length"] > 6:  # the length experts are the deepest four layers
        values["min_length"] = max(2, (values | given)["max_length"] - 3)
    return values


def _from_profile(facts: Mapping[str, Any], device: str) -> Values:
    """Depth from how far validation answers lie; length of training from what a query costs."""
    profile, entities, edges = facts["profile"], facts["entities"], 2 * facts["train"]
    hops = profile["valid_hops"]
    needed = max((int(n) for n, share in hops.items() if n != "more" and share >= 0.03), default=3)
    depth = min(max(needed + (hops.get("more", 0) >= 0.1), 4), 6) + (device == "cuda")
    values: Values = {"max_length": depth}
    if facts["train"] < 300 * facts["relations"]:  # too few triples to learn about pairs of them
        values |= {"query_rank": 0}
    enough = 2 * edges + 15_000  # beyond this, profiles are learnt by heart
    if entities < 1000 and edges > 20 * entities:  # profiles would only tell the entities apart
        values, enough = values | _UMLS | {"batch_size": 16}, 5 * edges + 5000
    if entities > 100_000 and edges > 1_000_000:
        # Every piece of every batch encodes all distinct profiles, and so many would dominate it.
        values |= LARGE | {"profiles": entities < 500_000}
    kept = min(entities, 150 * depth)
    touched = min(edges, kept * profile["degree"]["of_a_neighbour"] / 4)
    work = depth * (kept + min(entities, touched) + touched / 10) + entities / 20
    queries = min(max(WORK[device] / work, 20_000), enough, 200 * edges)
    batch = min((DEVICES[device] | values)["batch_size"], max(4, edges // 100))
    if batch < 32:  # Muon would amplify the noise of so few queries
        values |= {"muon": 0}
    return values | {"epochs": round(queries / edges, 3), "batch_size": batch}


def _paper(benchmark: str) -> Values:
    values: Values = dict(zip(_REFERENCE, PAPER.get(benchmark, PAPER["wn18rr"]), strict=True))
    share = values.pop("share")
    values |= {"lr_decay": round(values.pop("decay") ** (1 / share), 6)}
    values |= {"epochs": round(PAPER_EPOCHS * share, 6)}
    values["weight_decay"] /= values["batch_size"]  # their loss is a sum, ours a mean
    if benchmark == "yago3-10":
        values |= {"attention_width": 2, "min_length": 1, "top_lengths": 6, "subgraphs": True}
    return PAPER_MODEL | values
