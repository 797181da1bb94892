"""Collective operations. With one process, each is the identity, so methods are written once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import TooLarge, UserError

# While a stage runs on several processes: the process group for tensors on the stage's device.
# Host values go through the default group, which is gloo and notices a dead peer at once.
_GROUP: list[Any] = []


class RankLost(UserError):
    def __init__(self) -> None:
        super().__init__("Another process of this run has failed. The same command resumes.")


@contextmanager
def process_group(group: Any) -> Iterator[None]:
    _GROUP.append(group)
    try:
        yield
    finally:
        _GROUP.pop()


@contextmanager
def communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost from error


def world_size() -> int:
    return dist.get_world_size() if _GROUP else 1


def rank() -> int:
    return dist.get_rank() if _GROUP else 0


def share(batch: Tensor) -> Tensor:
    """This rank's part of a batch."""
    return batch[rank() :: world_size()]


def all_reduce_max(*values: float) -> list[float]:
    """Each value's maximum over the ranks, so that all take the same decision."""
    if not _GROUP:
        return list(values)
    mine = torch.tensor(values, dtype=torch.float64)
    with communicating():
        dist.all_reduce(mine, dist.ReduceOp.MAX)
    return mine.tolist()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        summed = tensor.clone(memory_format=torch.contiguous_format)
        with communicating():
            dist.all_reduce(summed, group=_GROUP[-1] if summed.is_cuda else None)
        return summed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _Sum.forward(ctx, grad)


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """The sum over ranks, with gradients. Every rank must call it, in the same order."""
    return _Sum.apply(tensor) if _GROUP else tensor


def all_reduce_gradients(parameters: list[torch.nn.Parameter]) -> None:
    """Sum the ranks' gradients. A parameter that no rank used keeps none."""
    if not _GROUP:
        return
    flags = all_reduce_max(*(p.grad is not None for p in parameters))
    used = [p for p, flag in zip(parameters, flags, strict=True) if flag]
    for dtype in dict.fromkeys(p.dtype for p in used):
        alike = [p for p in used if p.dtype == dtype]
        flat = torch.cat(
            [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in alike]
        )
        for p, summed in zip(
            alike, all_reduce_sum(flat).split([p.numel() for p in alike]), strict=True
        ):
            p.grad = summed.view_as(p)


def broadcast(tensors: Iterator[Tensor]) -> None:
    """Give every rank the leader's values."""
    for tensor in tensors if _GROUP else ():
        with communicating():
            dist.broadcast(tensor, 0, group=_GROUP[-1] if tensor.is_cuda else None)


@contextmanager
def sharing_out_of_memory() -> Iterator[None]:
    """If the block runs out of memory on any rank, raise `TooLarge` on all."""
    failed = False
    try:
        yield
    except (TooLarge, torch.OutOfMemoryError):
        failed = True
    if all_reduce_max(failed)[0]:
        raise TooLarge
