"""The device and kernels that a run uses."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from . import kernels
from .errors import UserError


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    kernels: kernels.Kernels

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
        if gpus > 1:
            raise UserError("A run uses at most one GPU. Use --gpus 1.")
        device = torch.device("cuda" if gpus else "cpu")
        return cls(device, kernels.load(backend, device))

    def describe(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"cpu, {torch.get_num_threads()} threads"

    def report(self) -> dict[str, str]:
        return {"device": self.device.type, "backend": self.kernels.name}
