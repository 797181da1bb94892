"""Message-passing kernels: one interface (`Kernels`), four back ends."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch
from loguru import logger

from ..errors import UserError
from ..graph.frontier import SPARE, Nodes
from ..graph.hiding import View
from .spec import Kernels, Messages

__all__ = ["SPARE", "Kernels", "Messages", "Nodes", "View", "load"]

MODULES = {"torch": "torch", "scatter": "torch_scatter", "numba": "numba", "triton": "triton"}


def load(backend: str | None, device: torch.device) -> Kernels:
    """The named back end, or the fastest one for the device."""
    on_cpu = device.type == "cpu"
    if backend is None:
        backend = "numba" if on_cpu else "triton"
        problem = None if find_spec(backend) else f"{backend} is not installed"
        if problem := problem or (None if on_cpu else _triton_problem(device)):
            logger.warning("{}, so the slow torch back end is used", problem)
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
        if not on_cpu and (problem := _triton_problem(device)):
            raise UserError(f"{problem}. Use --backend torch.")
        from .gpu import TritonKernels

        return TritonKernels()
    if backend == "scatter":
        _require("torch_scatter", "Run: pip install --no-build-isolation torch-scatter")
        from .scatter import ScatterKernels

        return ScatterKernels()
    return Kernels()


def _triton_problem(device: torch.device) -> str | None:
    """Our kernels multiply in bfloat16, and Triton builds a C module when it is first used."""
    if (capability := torch.cuda.get_device_capability(device)) < (8, 0):
        return "Triton needs compute capability 8.0, and this GPU has {}.{}".format(*capability)
    if sys.platform == "win32":  # Triton's build for Windows brings its own compiler
        return None
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler, and there is none"
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return "Triton needs Python's C headers, which are not installed"
    return None


def _require(module: str, advice: str) -> None:
    if not find_spec(module):
        raise UserError(f"This back end needs {module}, which is not installed. {advice}")
