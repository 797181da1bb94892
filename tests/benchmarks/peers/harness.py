"""Shared by the scripts that time one system in a process of its own."""

import json
import os
import resource
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.ranking import rank

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
CPU_MEMORY_CAP = 21 * 2**30
SAMPLE = 500  # validation queries on which a race is judged


def run(main):
    """Call `main` with the arguments, in a scratch folder, and print its result as JSON."""
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["KGRCTL_HOME"] = scratch
        figures = main(*sys.argv[1:])
    print(json.dumps(figures))


def prepare(root, data):
    """Make a peer importable, let code that assumes CUDA run on a CPU, and load its dataset."""
    sys.path.insert(0, str(root))
    np.random.seed(0)
    torch.manual_seed(0)
    if not GPU:
        resource.setrlimit(resource.RLIMIT_AS, (CPU_MEMORY_CAP, CPU_MEMORY_CAP))
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self
    if not find_spec("torch_scatter"):
        sys.modules["torch_scatter"] = SimpleNamespace(
            scatter=_scatter,
            scatter_add=_scatter,
            scatter_max=lambda *given, **named: (_scatter(*given, **named, reduce="max"), None),
        )
    return Dataset.load(kgrctl.run("prep", source=data).artifact, DEVICE)


def _scatter(src, index, dim=0, out=None, dim_size=None, reduce="sum"):
    """torch's own reductions, along the first axis, where torch-scatter is not built."""
    out = src.new_zeros(dim_size or int(index.max()) + 1, *src.shape[1:])
    if reduce == "max":
        return out.index_reduce_(0, index, src, "amax", include_self=False)
    return out.index_add_(0, index, src)


def write(path, rows):
    """Peers read our ids as names, so their scores need no translating."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows.cpu().numpy(), "%d", "\t")


def timed(work):
    wait = torch.cuda.synchronize if GPU else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def judge(scorer, dataset, batch_size):
    sample = dataset.shuffled_valid()[:SAMPLE]
    return rank(scorer, sample, dataset.known_answers, batch_size).metrics()["mrr"]


def learn(step, scorer, dataset, batch_size, seconds, checks=2):
    """A peer's best MRR within so many seconds, and when it came. Only `step` is charged."""
    step()
    spent, found = 0, []
    for check in range(1, checks + 1):
        while spent < float(seconds) * check / checks:
            spent += timed(step)
        found.append((judge(scorer, dataset, batch_size), -spent))
    return {"mrr": max(found)[0], "seconds": -max(found)[1]}


def peak_gb():
    if GPU:
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
