"""Compile a kernel for the widths it is called with, and run it on torch's threads."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from ...pipeline.progress import compiling
from .simd import INDEX, Rows

Arguments = tuple[Tensor | int, ...]

# For functions that kernels call. Division by zero gives inf or NaN, as it does in torch.
# They count no references to arrays, which would cost more than their work; so they make none.
helper: Any = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, _nrt=False)
allocator: Any = numba.njit(no_cpython_wrapper=True)  # for those that do

# Numba's workqueue layer, its default on macOS, aborts Python if two threads enter it.
_ONE_AT_A_TIME = threading.Lock()

_SCALARS = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.int64: types.int64,
    torch.int32: types.int32,
    torch.int8: types.int8,
    torch.bool: types.uint8,
}


def threads() -> int:
    """How many parts a kernel's work is split into, each with scratch space of its own."""
    return torch.get_num_threads()


def kernel(body: Callable[[Any, int, int], None]) -> Callable[..., None]:
    """Turn `body(args, part, parts)` into a parallel function of tensors and integers.

    The body unpacks `args[0]`. A float32 tensor of two or more dimensions arrives as `Rows` of
    its last dimension, and any other tensor as a flat pointer. Nothing is bounds-checked. Store
    rows within a loop: Numba drops a store to `Rows` that the body never looks at again.
    """

    @cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        fields = types.Tuple([_numba_type(kind) for kind in kinds])
        signature = types.void(types.CPointer(fields), types.int64, types.int64)
        with compiling():
            return _launcher(), _cached(numba.cfunc, signature, body, error_model="numpy")

    def run(*args: Tensor | int) -> None:
        packed = array("q", [a if isinstance(a, int) else a.data_ptr() for a in args])
        kinds = tuple([None if isinstance(a, int) else _kind(a) for a in args])
        with _ONE_AT_A_TIME:
            launcher, function = compiled(kinds)
            launcher(function.address, packed.buffer_info()[0], threads())

    return run


def _kind(arg: Tensor) -> Any:
    if not arg.is_contiguous():
        raise ValueError("kernels take contiguous tensors")
    kind = arg.dtype
    return arg.shape[-1] if kind is torch.float32 and arg.ndim > 1 else kind


def _numba_type(kind: Any) -> Any:
    if kind is None:
        return types.int64
    return Rows(kind) if isinstance(kind, int) else types.CPointer(_SCALARS[kind])


def _cached(compiler: Any, signature: Any, function: Any, **options: Any) -> Any:
    try:
        return compiler(signature, cache=True, **options)(function)
    except RuntimeError:  # neither the installation nor the user's cache folder is writable
        return compiler(signature, **options)(function)


@intrinsic
def _call(_: Any, address: Any, args: Any, part: Any, parts: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INDEX] * 3).as_pointer()
        builder.call(builder.inttoptr(values[0], kind), values[1:])

    return types.void(*[types.int64] * 4), generate


def _spread(address: int, args: int, parts: int) -> None:
    for part in numba.prange(parts):
        _call(address, args, part, parts)


@cache
def _launcher() -> Any:
    count = threads()
    launcher = _cached(numba.njit, "void(i8, i8, i8)", _spread, parallel=True)
    numba.set_num_threads(min(count, numba.get_num_threads()))
    torch.set_num_threads(count)  # starting Numba's threads can reset it
    return launcher


@helper
def owns(ptr: Any, queries: int, query: int, part: int, parts: int) -> bool:
    """Give each part a run of whole queries, with about as many rows as the other parts."""
    return (ptr[query] + ptr[query + 1]) * parts // (2 * ptr[queries] + 1) == part
