"""Time a checkout of CompGCN in its own loops, with ConvE and circular correlation.

Usage: python compgcn.py CHECKOUT DATA BATCHES. It needs the package ordered-set.
"""

import inspect
from argparse import Namespace
from itertools import islice

import torch
from harness import peak_gb, prepare, run, timed, write

SETTINGS = {
    "name": "timing", "dataset": "graph", "model": "compgcn", "score_func": "conve", "opn": "corr",
    "batch_size": 128, "gamma": 40.0, "gpu": "0", "l2": 0.0, "lr": 0.005, "lbl_smooth": 0.1,
    "num_workers": 0, "bias": False, "num_bases": -1, "init_dim": 100, "gcn_dim": 200,
    "embed_dim": None, "gcn_layer": 1, "dropout": 0.1, "hid_drop": 0.3, "hid_drop2": 0.3,
    "feat_drop": 0.3, "k_w": 10, "k_h": 20, "num_filt": 200, "ker_sz": 7, "log_dir": "./",
}  # fmt: skip


class FirstBatches:
    def __init__(self, loader, count):
        self.loader, self.count = loader, count

    def __iter__(self):
        return islice(self.loader, self.count)


def main(checkout, data, batches):
    dataset = prepare(checkout, data)
    # Names that it uses and that torch and Python have since dropped.
    torch.rfft = lambda x, _: torch.view_as_real(torch.fft.rfft(x))
    torch.irfft = lambda x, _, signal_sizes: torch.fft.irfft(
        torch.view_as_complex(x), *signal_sizes
    )
    torch.Tensor.byte, inspect.getargspec = torch.Tensor.bool, inspect.getfullargspec
    from run import Runner

    for split in ("train", "valid", "test"):
        write(f"data/graph/{split}.txt", getattr(dataset, split))
    runner = Runner(Namespace(**SETTINGS, config_dir=f"{checkout}/config/"))
    runner.best_val_mrr = 0.0
    loaders, rates = dict(runner.data_iter), {}
    for count in (1, int(batches)):  # the first round warms up
        runner.data_iter = {name: FirstBatches(loader, count) for name, loader in loaders.items()}
        rates["trained"] = 128 * count / timed(lambda: runner.run_epoch(0))
        rates["evaluated"] = 128 * count / timed(runner.predict)
    return rates | {"peak_gb": peak_gb()}


if __name__ == "__main__":
    run(main)
