"""Message-passing kernels: one interface (`Kernels`), four back ends."""

from __future__ import annotations

import os
from importlib.util import find_spec

import torch
from loguru import logger

from ..errors import UserError
from .frontier import SPARE, Nodes, View
from .spec import Kernels, Messages, Summary, Update

__all__ = ["SPARE", "Kernels", "Messages", "Nodes", "Summary", "Update", "View", "load"]

MODULES = {"torch": "torch", "scatter": "torch_scatter", "numba": "numba", "triton": "triton"}


def load(backend: str | None, device: torch.device) -> Kernels:
    """The named back end, or the fastest one for the device."""
    on_cpu = device.type == "cpu"
    if backend is None:
        backend = "numba" if on_cpu else "triton"
        if not find_spec(backend):
            logger.warning("{} is not installed, so the slow torch back end is used", backend)
            backend = "torch"
    if backend == "numba":
        if not on_cpu:
            raise UserError("The numba back end runs on the CPU. Add --gpus 0.")
        from .cpu import NumbaKernels, keep_freed_memory

        keep_freed_memory()
        return NumbaKernels()
    if backend == "triton":
        if on_cpu and os.environ.get("TRITON_INTERPRET") != "1":
            raise UserError("The triton back end needs a GPU. On a CPU, use --backend numba.")
        _require("triton", "It comes with CUDA builds of torch.")
        from .gpu import TritonKernels

        return TritonKernels()
    if backend == "scatter":
        _require("torch_scatter", "Run: pip install --no-build-isolation torch-scatter")
        from .scatter import ScatterKernels

        return ScatterKernels()
    return Kernels()


def _require(module: str, advice: str) -> None:
    if not find_spec(module):
        raise UserError(f"This back end needs {module}, which is not installed. {advice}")
