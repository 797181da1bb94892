"""From gradients to new weights: clipping, Adam, Muon and the running mean.

Whatever changes from step to step is held in tensors, so that a GPU can replay the update.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..pipeline.options import TrainingConfig
from .task import Task

MOMENTUM = 0.95
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # Jordan et al., 2024


class Optimiser:
    def __init__(self, config: TrainingConfig, task: Task) -> None:
        self.config, self.muon = config, task.muon
        self.parameters = [p for p in task.model.parameters() if p.requires_grad]
        matrices, device = task.matrices() if task.muon else [], self.parameters[0].device
        self.alike: dict[str, list[nn.Parameter]] = {}  # Muon steps equal shapes together
        for matrix in matrices:
            self.alike.setdefault(str(list(matrix.shape)), []).append(matrix)
        self.momentum = {
            shape: torch.zeros(len(group), *group[0].shape, device=device)
            for shape, group in self.alike.items()
        }
        self.mean = {
            str(i): p.detach().clone() for i, p in enumerate(self.parameters) if config.average
        }
        self.lr, self.mean_rate = (torch.zeros((), device=device) for _ in range(2))
        taken = set(matrices)
        self.adam = torch.optim.Adam(
            [p for p in self.parameters if p not in taken],
            self.lr,
            betas=(0.9, config.beta2),
            weight_decay=config.weight_decay,
            decoupled_weight_decay=config.optimizer == "adamw",
            fused=True,
            capturable=device.type == "cuda",
        )
        # Adam makes its state in its first step, which must not be the one that is recorded.
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        self.adam.step()
        for slots in self.adam.state.values():
            for slot in slots.values():
                slot.zero_()

    def prepare(self, lr: float, step: int) -> None:
        self.adam.param_groups[0]["lr"] = self.lr.fill_(lr)
        self.mean_rate.fill_(1 / (1 + self.config.average * step))

    @torch.no_grad()
    def __call__(self) -> None:
        if self.config.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.config.clip, foreach=True)
        self.adam.step()
        for shape, group in self.alike.items():
            found = [torch.zeros_like(p) if p.grad is None else p.grad for p in group]
            gradient = torch.stack(found).float()
            momentum = self.momentum[shape].mul_(MOMENTUM).add_(gradient)
            direction = orthogonalised(gradient.add_(momentum, alpha=MOMENTUM))
            # Scaled to the usual size of Adam's steps, so that one rate serves both.
            direction *= self.lr * (0.2 * self.muon * max(direction.shape[-2:]) ** 0.5)
            shrink = 1 - self.lr * self.config.weight_decay
            for matrix, change in zip(group, direction, strict=True):
                matrix.mul_(shrink).sub_(change)
        rates = {kind: self.mean_rate.to(kind) for kind in {p.dtype for p in self.parameters}}
        for mean, parameter in zip(self.mean.values(), self.parameters, strict=False):
            mean.lerp_(parameter, rates[mean.dtype])

    def swap_mean(self) -> None:
        for name, parameter in zip(self.mean, self.parameters, strict=False):
            self.mean[name], parameter.data = parameter.data, self.mean[name]


def orthogonalised(matrices: Tensor) -> Tensor:
    """The matrices along the last two axes, with their singular values brought near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    x, (a, b, c) = matrices.flatten(0, -3), NEWTON_SCHULZ
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.view(matrices.shape)
