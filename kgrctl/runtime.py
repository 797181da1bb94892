"""The device, kernels and memory that a run uses."""

from __future__ import annotations

import os
from dataclasses import dataclass
from importlib.util import find_spec

import psutil
import torch

from . import kernels
from .errors import UserError

CPU_MEMORY = 3e9  # a larger batch is no faster on a CPU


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
        if gpus is None:
            gpus = 0 if backend == "numba" else min(present, 1)
        if gpus > present:
            raise UserError(
                f"--gpus {gpus} was asked for, but torch {torch.__version__} finds "
                f"{present or 'no'} GPU{'s' * (present > 1)}. Use --gpus {present}."
            )
        device = torch.device("cpu")
        if gpus:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(device)
        return cls(device, kernels.load(backend, device), max(gpus, 1))

    def memory(self, gigabytes: float | None = None) -> float:
        """The bytes that one batch may use: as given, or a share of what is free."""
        if gigabytes:
            return gigabytes * 1e9
        if self.device.type == "cuda":
            return 0.7 * torch.cuda.mem_get_info(self.device)[0]
        return min(psutil.virtual_memory().available / 2, CPU_MEMORY)

    def describe(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        threads = torch.get_num_threads()
        return f"cpu, {threads} thread{'s' * (threads > 1)}"

    def report(self) -> dict[str, str]:
        return {"device": self.device.type, "backend": self.kernels.name}
