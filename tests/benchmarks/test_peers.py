"""Races against peers. KGRCTL_PEERS names a folder of their checkouts; any may be absent."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

GPU = torch.cuda.is_available()
PEERS = Path(os.environ.get("KGRCTL_PEERS", "/nonexistent"))
# The reference leaves the binary gate off, so no query stops early on either side.
REFERENCE = {"preset": "paper", "binary_gate": False}
PUBLISHED_BATCH = {"wn18rr": 50 if GPU else 20, "family": 20, "fb15k237": 10}
LEARNING_SECONDS = 30 if GPU else 60


@pytest.fixture
def race(benchmark, record, measure):
    """Queries a second, trained and ranked: ours, then a peer's at the same model settings."""

    def run(stage, data, steps, options, peer, script, batches):
        arguments = "ours.py", stage, data, steps, json.dumps(options)
        ours = benchmark.pedantic(measure, arguments, rounds=1)
        assert min(ours.values()) > 0
        record(kgrctl=ours)
        if (PEERS / peer).is_dir():
            theirs = measure(script, PEERS / peer, data, batches)
            ratios = {f"{key} ratio": ours[key] / theirs[key] for key in ("trained", "evaluated")}
            record(**{peer: theirs | ratios})

    return run


@pytest.mark.parametrize(
    ("data", "batch", "batches"), [("wn18rr", 1024, 2), ("family", 2048, 5), ("fb15k237", 256, 1)]
)
def test_mokgr(race, record, measure, data, batch, batches):
    """On a GPU, speed is taken at a larger batch, and memory at the reference's. On a CPU the
    second run has a low memory limit."""
    if data == "fb15k237" and not GPU:
        pytest.skip("the reference needs 23 GB")
    equal = REFERENCE | {"batch_size": PUBLISHED_BATCH[data]}
    options = equal | {"batch_size": batch} if GPU else equal
    race(
        "train-mokgr",
        data,
        15 if GPU else 30,
        options,
        "MoKGR",
        "path_gnn.py",
        batches * (2 if GPU else 1),
    )
    frugal = equal if GPU else equal | {"max_memory": 0.8}
    record(**{"equal batch": measure("ours.py", "train-mokgr", data, 5, json.dumps(frugal))})


def test_compgcn(race):
    options = {"preset": "paper", "batch_size": 4096 if GPU else 128}
    race("pretrain-gnn", "wd-singer", 60, options, "CompGCN", "compgcn.py", 16)


def test_walker(race):
    options = {"preset": "paper", "shaping": False, "paths": 1, "batch_size": 2048 if GPU else 512}
    race("pretrain-rl", "wd-singer", 40, options, "MultiHopKG", "multihop.py", 6)


@pytest.mark.parametrize("data", ["wn18rr", "family"])
def test_time_to_a_peers_best(benchmark, record, measure, data):
    """Each peer learns for a fixed time. How soon does the default model match its best MRR?"""
    scripts = {"AdaProp": ("path_gnn.py", 0), "ULTRA": ("nbfnet.py",), "PyKEEN": ("embeddings.py",)}
    theirs = {
        peer: measure(script, PEERS / peer, data, *more, LEARNING_SECONDS)
        for peer, (script, *more) in scripts.items()
        if (find_spec("pykeen") if peer == "PyKEEN" else (PEERS / peer).is_dir())
    }
    if not theirs:
        pytest.skip("needs a peer")
    goal = max(best["mrr"] for best in theirs.values())
    arguments = "ours_learning.py", data, goal, LEARNING_SECONDS / 32, LEARNING_SECONDS
    curve = benchmark.pedantic(measure, arguments, rounds=1)
    assert curve[-1]["mrr"] > 0
    for peer, best in theirs.items():
        ours = next((run["seconds"] for run in curve if run["mrr"] >= best["mrr"]), float("inf"))
        record(**{peer: best | {"our seconds": ours, "ratio": best["seconds"] / ours}})
