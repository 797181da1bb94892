"""Time a checkout of MoKGR or AdaProp in its own loops, at its published model settings.

Usage: python path_gnn.py CHECKOUT DATA BATCHES, or python path_gnn.py CHECKOUT DATA 0 SECONDS to
learn for so long.
"""

import os
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from harness import GPU, learn, peak_gb, prepare, run, timed, write

DATASETS = {
    "wn18rr": {"lr": 0.003, "lamb": 1.4e-4, "hidden_dim": 64, "dropout": 0.02, "act": "idd",
               "n_batch": 50 if GPU else 20, "fact_ratio": 0.96, "topk": 1000},
    "family": {"lr": 0.0036, "lamb": 1.7e-5, "hidden_dim": 48, "dropout": 0.29, "act": "relu",
               "n_batch": 20, "fact_ratio": 0.9, "topk": 100},
    "fb15k237": {"lr": 0.0009, "lamb": 8e-5, "hidden_dim": 48, "dropout": 0.039, "act": "relu",
                 "n_batch": 10, "fact_ratio": 0.99, "topk": 2000},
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


def main(checkout, data, batches, seconds=None):
    root = Path(checkout) / "transductive"
    dataset, mokgr = prepare(root, data), (root / "moe.py").exists()
    tables = dict(zip(("facts", "train"), dataset.train.chunk(2), strict=True))
    tables |= {"valid": dataset.valid, "test": dataset.test}
    tables |= {name: torch.arange(getattr(dataset, name)) for name in ("entities", "relations")}
    for name, rows in tables.items():
        write(f"{name}.txt", rows)
    args = Namespace(**DATASETS[data], **SHARED, data_path=".")
    args.n_tbatch, args.n_node_topk = args.n_batch, [args.topk] * args.n_layer
    from base_model import BaseModel

    if mokgr:
        from load_data2 import DataLoader2 as DataLoader
    else:
        from load_data import DataLoader
    loader = DataLoader(args)
    args.n_ent, args.n_rel = loader.n_ent, loader.n_rel
    model = BaseModel(args, loader)
    # Its epoch ends by evaluating, by lowering its rate and by splitting the graph anew.
    evaluate, resplit, decay = model.evaluate, loader.shuffle_train, model.scheduler.step
    model.evaluate = loader.shuffle_train = model.scheduler.step = lambda: (0, "")
    loader.train_data = np.random.permutation(loader.train_data)

    def train(count=args.n_batch):
        if len(loader.train_data) < count:
            resplit()
            decay()
            loader.train_data = np.random.permutation(loader.train_data)
        loader.n_train = count
        model.train_batch()
        loader.train_data = loader.train_data[count:]

    def scorer(subject, relation):
        return model.model.eval()(subject.cpu().numpy(), relation.cpu().numpy(), mode="valid")

    if seconds:
        return learn(train, scorer, dataset, args.n_batch, seconds, checks=1)
    queries = int(batches) * args.n_batch
    train(args.n_batch if GPU else 2)
    trained = queries / timed(lambda: train(queries))
    if mokgr:  # it always ranks both splits
        model.n_valid = model.n_test = queries // 2
    else:
        model.n_valid = queries
        loader.valid_a = np.array(loader.valid_a, dtype=object)  # NumPy no longer infers ragged
    with torch.no_grad():
        evaluated = queries / timed(evaluate)
    return {"trained": trained, "evaluated": evaluated, "peak_gb": peak_gb()}


if __name__ == "__main__":
    run(main)
