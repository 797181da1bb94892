"""Queries a second, trained and ranked, at each reference's own model settings."""

import pytest
import torch
from support import SHARED

GPU = torch.cuda.is_available()
BATCHES = 8 if GPU else 1  # a peer's batch takes many seconds on two cores


@pytest.mark.parametrize(("data", "scale"), [("wn18rr", 1), ("family", 3)])
def test_mokgr(race, data, scale):
    # The reference leaves the binary gate off, so no query stops early on either side.
    options = {"preset": "paper", "binary_gate": False, "batch_size": 256 if GPU else 20}
    peers = [
        (name, "path_gnn.py", name.lower(), data, scale * BATCHES) for name in ("MoKGR", "AdaProp")
    ]
    race("train-mokgr", data, 30 * scale, options, *peers)


def test_compgcn(race):
    options = {"preset": "paper", "batch_size": 1024 if GPU else 128}
    peer = "CompGCN", "compgcn.py", SHARED / "mirror" / "wd-singer", 16
    race("pretrain-gnn", "wd-singer", 60, options, peer)


def test_walker(race):
    options = {"preset": "paper", "shaping": False, "paths": 1, "batch_size": 1024 if GPU else 128}
    peer = "MultiHopKG", "multihop.py", SHARED / "mirror" / "wd-singer", 6
    race("pretrain-rl", "wd-singer", 40, options, peer)
