"""The device, kernels and memory that a run uses."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import torch
from loguru import logger

from . import kernels
from .errors import UserError
from .pipeline import machine

CPU_MEMORY = 3e9  # a larger batch is no faster on a CPU
LATE_LIBRARIES = 2e8  # bytes that the optimiser and the kernels take when they are first used


def found() -> dict[str, object]:
    """The devices and back ends of this machine."""
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    default = Runtime.choose()
    return {
        "torch": torch.__version__,
        "GPUs": gpus or "none",
        "back ends": [name for name, module in kernels.MODULES.items() if find_spec(module)],
        "default": f"{default.kernels.name} on {default.describe()}",
    }


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    kernels: kernels.Kernels
    processes: int = 1  # on this host, one for each GPU

    @classmethod
    def choose(cls, gpus: int | None = None, backend: str | None = None) -> Runtime:
        present = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if gpus is not None and gpus > present:
            raise UserError(
                f"--gpus {gpus} was asked for, but torch {torch.__version__} finds "
                f"{present or 'no'} GPU{'s' * (present > 1)}. Use --gpus {present}."
            )
        device = torch.device("cpu")
        if gpus or (gpus is None and present and backend != "numba"):
            gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            if not (problem := _gpu_problem(gpu)):
                torch.cuda.set_device(device := gpu)
            elif gpus:
                raise UserError(f"{problem} Use --gpus 0, or a build of torch for this GPU.")
            else:
                logger.warning("{} The CPU is used instead.", problem)
        _limit_threads()
        return cls(device, kernels.load(backend, device), gpus or 1)

    def memory(self, gigabytes: float | None = None) -> float:
        """The bytes that one batch may use: a share of what is free, and of a limit's rest."""
        if self.device.type == "cuda":
            free = torch.cuda.mem_get_info(self.device)[0]
            left = gigabytes * 1e9 - torch.cuda.memory_allocated(self.device) if gigabytes else free
            return 0.7 * min(free, left)
        if not gigabytes:
            return min(machine.free_memory() / 2, CPU_MEMORY)
        return min((machine.free_memory() - LATE_LIBRARIES) / 2, gigabytes * 1e9)

    def describe(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        threads = torch.get_num_threads()
        return f"cpu, {threads} thread{'s' * (threads > 1)}"

    def report(self) -> dict[str, str]:
        return {"device": self.device.type, "backend": self.kernels.name}


def _gpu_problem(device: torch.device) -> str | None:
    """torch also lists GPUs that its build has no kernels for. Only running one tells."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        return f"torch {torch.__version__} cannot run on this GPU ({reason})."
    return None


@cache
def _limit_threads() -> None:
    """torch counts the host's cores, whatever a container or a job allows."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > (cores := machine.cores()):
        torch.set_num_threads(cores)


def autocast(precision: str | None, device: torch.device) -> torch.autocast:
    """bfloat16 products if asked for or, when left automatic, if the hardware has them."""
    if precision:
        wanted = precision == "bfloat16"
    elif device.type == "cuda":
        wanted = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        wanted = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)
