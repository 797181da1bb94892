"""Record a training step as CUDA graphs, and replay them.

A step launches thousands of small kernels, and launching them takes longer than running them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.padding import Capacities
from ..pipeline.progress import compiling
from .optimiser import Optimiser
from .task import Task


class _Recording(NamedTuple):
    passes: torch.cuda.CUDAGraph
    after: torch.cuda.CUDAGraph  # what must happen only if every size fitted
    batch: Tensor
    overflow: Tensor
    loss: Tensor
    gradients: Sequence[Tensor | None]


class Replay:
    def __init__(self, task: Task, optimiser: Optimiser) -> None:
        self.task, self.optimiser, self.parameters = task, optimiser, optimiser.parameters
        self.capacities, self.stream = Capacities(), torch.cuda.Stream()
        self.recordings: dict[int, _Recording] = {}  # by batch size; they share their memory

    def __call__(self, batch: Tensor, seed: int) -> Tensor:
        """Update the weights and return the loss."""
        while True:
            if len(batch) not in self.recordings:
                with compiling():
                    self.record(batch, seed)
            recording = self.recordings[len(batch)]
            recording.batch.copy_(batch)
            torch.cuda.manual_seed(seed)
            recording.passes.replay()
            if not recording.overflow:
                recording.after.replay()
                return recording.loss
            del recording
            self.forget()

    def forget(self) -> None:
        self.recordings.clear()
        self.task.model.zero_grad()

    def record(self, batch: Tensor, seed: int) -> None:
        """A rehearsal, with the same noise, makes room for this batch."""
        batch = batch.clone()
        torch.cuda.manual_seed(seed)
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), self.capacities.padding(grow=True):
            self.differentiate(batch)
        passes, after = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        pool = next((earlier.passes.pool() for earlier in self.recordings.values()), None)
        with torch.cuda.graph(passes, pool, self.stream), self.capacities.padding() as overflows:
            loss, gradients = self.differentiate(batch)
            overflow = torch.stack([batch.new_zeros((), dtype=torch.bool), *overflows]).any()
        with torch.cuda.graph(after, passes.pool(), self.stream):
            self.task.after_backward()
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient
            self.optimiser()
        self.recordings[len(batch)] = _Recording(passes, after, batch, overflow, loss, gradients)

    def differentiate(self, batch: Tensor) -> tuple[Tensor, list[Tensor | None]]:
        """The fused optimiser wants each gradient in memory of its own, laid out as its weights."""
        loss = self.task.loss(batch)
        found = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        pairs = zip(self.parameters, found, strict=True)
        return loss.detach(), [g if g is None else torch.empty_like(p).copy_(g) for p, g in pairs]
