"""Shared by the scripts that time one system in a process of its own."""

import resource
import sys
import time

import numpy as np
import torch

CPU_MEMORY_CAP = 21 * 2**30


def prepare(root):
    """Make a peer's modules importable, and let code that assumes CUDA run on a CPU."""
    sys.path.insert(0, str(root))
    np.random.seed(0)
    torch.manual_seed(0)
    if not torch.cuda.is_available():
        resource.setrlimit(resource.RLIMIT_AS, (CPU_MEMORY_CAP, CPU_MEMORY_CAP))
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self


def timed(work):
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def peak_gb():
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
