"""Compare a back end's kernels with their specification."""

import pytest
import torch

from kgrctl import kernels
from kgrctl.kernels import Nodes

BACKENDS = ["numba", "triton", "scatter", "triton-gpu"]


def load_backend(param):
    """The kernels under test, and their device."""
    name, _, on_gpu = param.partition("-")
    pytest.importorskip({"scatter": "torch_scatter"}.get(name, name))
    if name == "triton" and bool(on_gpu) != torch.cuda.is_available():
        pytest.skip("needs a GPU" if on_gpu else "the real GPU is tested instead")
    device = torch.device("cuda" if on_gpu else "cpu")
    torch.manual_seed(0)
    return kernels.load(name, device), device


def leaves(device, *shapes):
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


def uneven_nodes(device, counts=(1100, 0, 3, 70)):
    return Nodes.marked((torch.arange(max(counts)) < torch.tensor(counts)[:, None]).to(device))


def assert_agree(spec, backend, run, inputs):
    """`run(kernels)` gives a tuple of tensors. Tensor cores round factors to bfloat16."""
    tested, device = backend
    results = []
    for implementation in (spec, tested):
        outputs = run(implementation)
        torch.manual_seed(1)
        loss = sum((out * torch.randn(out.shape).to(device)).sum() for out in outputs)
        results.append([*outputs, *torch.autograd.grad(loss, inputs)])
    for expected, found in zip(*results, strict=True):
        assert found.shape == expected.shape
        tolerance = 8e-2 if device.type == "cuda" else 1e-5
        assert (found - expected).norm() <= tolerance * (expected.norm() + 1e-2)
