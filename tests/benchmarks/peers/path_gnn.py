"""Time a checkout of MoKGR or AdaProp in its own training and evaluation loops.

Usage: python path_gnn.py CHECKOUT {mokgr,adaprop} {wn18rr,family} BATCHES
The last line printed is JSON. Model settings are the peer's published ones for the dataset.
"""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from harness import peak_gb, prepare, timed

DATASETS = {
    "wn18rr": {"folder": "WN18RR", "lr": 0.003, "lamb": 1.4e-4, "hidden_dim": 64, "dropout": 0.02,
               "act": "idd", "n_batch": 50, "fact_ratio": 0.96, "topk": 1000},
    "family": {"folder": "family", "lr": 0.0036, "lamb": 1.7e-5, "hidden_dim": 48, "dropout": 0.29,
               "act": "relu", "n_batch": 20, "fact_ratio": 0.9, "topk": 100},
}  # fmt: skip
SHARED = {
    "attn_dim": 5, "n_layer": 8, "max_hop": 8, "min_hop": 2, "num_experts": 4, "tau": 1.0,
    "num_pruning_experts": 2, "hop_temperature": 1.1, "pruning_temperature": 1.5,
    "K_source": 1000, "K_min": 1000, "K_max": 2000, "l_inflection": 3, "a": 3.0,
    "lambda_noise": 1.0, "lambda_noise_pruning": 1.0, "lambda_importance": 1e-3,
    "lambda_importance_pruning": 1e-3, "lambda_load": 1e-4, "active_gate": False,
    "gate_threshold": 0.1, "decay_rate": 0.994, "remove_1hop_edges": False, "scheduler": "exp",
    "n_edge_topk": -1, "log_file": os.devnull,
}  # fmt: skip


def main(checkout, peer, dataset, batches):
    root = Path(checkout) / "transductive"
    prepare(root)
    args = Namespace(**DATASETS[dataset], **SHARED)
    if not torch.cuda.is_available():  # MoKGR takes 9 GB on WN18RR even so
        args.n_batch = min(args.n_batch, 20)
    args.data_path, args.n_tbatch = str(root / "data" / args.folder), args.n_batch
    args.n_node_topk = [args.topk] * args.n_layer
    from base_model import BaseModel

    if peer == "mokgr":
        from load_data2 import DataLoader2 as DataLoader
    else:
        from load_data import DataLoader
    loader = DataLoader(args)
    args.n_ent, args.n_rel = loader.n_ent, loader.n_rel
    model = BaseModel(args, loader)
    # Its epoch ends by evaluating and by splitting the graph anew. Neither is charged to training.
    evaluate, model.evaluate, loader.shuffle_train = model.evaluate, lambda: (0, ""), lambda: None
    loader.train_data = np.random.permutation(loader.train_data)
    queries = int(batches) * args.n_batch

    def train(count):
        loader.n_train = count
        model.train_batch()

    train(args.n_batch if torch.cuda.is_available() else 2)
    trained = queries / timed(lambda: train(queries))
    if peer == "mokgr":  # it always ranks both splits
        model.n_valid = model.n_test = queries // 2
    else:
        model.n_valid = queries
        loader.valid_a = np.array(loader.valid_a, dtype=object)  # NumPy no longer infers ragged
    with torch.no_grad():
        evaluated = queries / timed(evaluate)
    print(json.dumps({"trained": trained, "evaluated": evaluated, "peak_gb": peak_gb()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
