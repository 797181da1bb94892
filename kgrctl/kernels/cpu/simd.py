"""Whole-row vector arithmetic for Numba kernels.

A `Rows` value points at a float32 matrix whose width is part of its type. `rows[i]` loads one
row as a `Vec`, which lives in vector registers and has the usual operators; `rows + i` points
i rows further on. Comparisons give 1.0 or 0.0. LLVM maps all this onto whatever the CPU has.

Nothing is reassociated or contracted behind the kernel's back, so a row's result never depends
on where the row stands in a batch.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

FLOAT, INT, INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class _Sized(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class Vec(_Sized):
    """`width` float32 values."""


class Rows(_Sized):
    """A pointer to consecutive `Vec`s."""


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vec) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.width))


@register_model(Rows)
class _RowsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Rows) -> None:
        super().__init__(manager, kind, FLOAT.as_pointer())


def call(builder: Any, name: str, *args: Any, result: Any = None, flags: Any = ()) -> Any:
    """Call the LLVM intrinsic `name`, overloaded on the type of its last argument."""
    kind = args[-1].type
    suffix = f"v{kind.count}f32" if isinstance(kind, ir.VectorType) else "f32"
    signature = ir.FunctionType(result or kind, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args, fastmath=flags)


def splat(builder: Any, value: Any, width: int) -> Any:
    undefined = ir.Constant(ir.VectorType(FLOAT, width), None)
    first = builder.insert_element(undefined, value, INT(0))
    return builder.shuffle_vector(first, undefined, ir.Constant(ir.VectorType(INT, width), None))


def pointer(builder: Any, base: Any, offset: Any, width: int) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), ir.VectorType(FLOAT, width).as_pointer())


def _constant(like: Any, value: float) -> Any:
    kind = like.type
    return kind([value] * kind.count) if isinstance(kind, ir.VectorType) else kind(value)


def _coerce(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if isinstance(kind, Vec):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    return splat(builder, scalar, wanted.width) if isinstance(wanted, Vec) else scalar


def _elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type and generate `emit(builder, *values)`, on float32 scalars or, if any is one, `Vec`s."""
    result = next((kind for kind in kinds if isinstance(kind, Vec)), types.float32)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pairs = zip(args, kinds, strict=True)
        return emit(builder, *(_coerce(context, builder, *pair, result) for pair in pairs))

    return result(*kinds), generate


def _binary(emit: Callable[..., Any], *operators: Any) -> Any:
    function = intrinsic(lambda _, a, b: _elementwise(emit, a, b))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the two signatures to match
        if isinstance(a, Vec) or isinstance(b, Vec):
            return lambda a, b: function(a, b)

    for symbol in operators:
        overload(symbol, inline="always")(choose)
    return function


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _elementwise(emit, a))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    """max(a, b), which keeps a NaN in `a`."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _compare(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(symbol, a, b), a.type)


def _sigmoid(builder: Any, x: Any) -> Any:
    """1 / (1 + exp(-x)), with exp(y) = 2**n * exp(y - n log 2) and the second factor a series."""

    def fma(a: Any, b: Any, c: Any) -> Any:
        values = (_constant(x, v) if isinstance(v, float) else v for v in (a, b, c))
        return call(builder, "fmuladd", *values)

    floor = _constant(x, -80.0)
    y = _larger(builder, builder.fneg(_larger(builder, x, floor)), floor)
    rounder = 1.5 * 2**23 + 127  # adding it leaves n + 127, a float's exponent, in the low bits
    shifted = fma(y, 1 / math.log(2), rounder)
    n = builder.fsub(shifted, _constant(x, rounder))
    rest = fma(n, 0.693359375 - math.log(2), fma(n, -0.693359375, y))
    series: Any = 1 / math.factorial(6)
    for power in reversed(range(6)):
        series = fma(series, rest, 1 / math.factorial(power))
    whole = ir.VectorType(INT, x.type.count) if isinstance(x.type, ir.VectorType) else INT
    bits = builder.bitcast(shifted, whole)
    scale = builder.bitcast(builder.shl(bits, _constant(bits, 23)), x.type)
    return builder.fdiv(_constant(x, 1.0), fma(series, scale, 1.0))


def _tanh(builder: Any, x: Any) -> Any:
    half = _sigmoid(builder, builder.fadd(x, x))
    return builder.fsub(builder.fadd(half, half), _constant(x, 1.0))


_binary(ir.IRBuilder.fadd, operator.add, operator.iadd)
_binary(ir.IRBuilder.fsub, operator.sub, operator.isub)
_binary(ir.IRBuilder.fmul, operator.mul, operator.imul)
_binary(_compare(">"), operator.gt)
_binary(_compare(">="), operator.ge)
_binary(_compare("=="), operator.eq)
maximum = _binary(_larger)
sigmoid = _unary(_sigmoid)
tanh = _unary(_tanh)


@intrinsic
def total(_: Any, vector: Vec) -> Any:
    """The sum of a vector's values."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name = "vector.reduce.fadd"
        return call(builder, name, FLOAT(-0.0), args[0], result=FLOAT, flags=["reassoc"])

    return types.float32(vector), generate


@intrinsic
def zero(_: Any, rows: Rows) -> Any:
    """A vector of zeros, as wide as the rows."""
    return Vec(rows.width)(rows), lambda *_: ir.Constant(ir.VectorType(FLOAT, rows.width), None)


@intrinsic
def width_of(_: Any, rows: Rows) -> Any:
    return types.int64(rows), lambda *_: INDEX(rows.width)


def _row(builder: Any, rows: Rows, args: Any) -> Any:
    return pointer(builder, args[0], builder.mul(args[1], INDEX(rows.width)), rows.width)


@intrinsic
def _load(_: Any, rows: Rows, index: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_row(builder, rows, args), align=4)

    return Vec(rows.width)(rows, types.int64), generate


@intrinsic
def _store(_: Any, rows: Rows, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = _coerce(context, builder, args[2], value, Vec(rows.width))
        builder.store(vector, _row(builder, rows, args), align=4)

    return types.void(rows, types.int64, value), generate


@intrinsic
def _advance(_: Any, rows: Rows, index: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(_row(builder, rows, args), FLOAT.as_pointer())

    return rows(rows, types.int64), generate


@overload(operator.getitem, inline="always")
def _getitem(rows, index):  # type: ignore[no-untyped-def]
    if isinstance(rows, Rows):
        return lambda rows, index: _load(rows, index)


@overload(operator.setitem)
def _setitem(rows, index, value):  # type: ignore[no-untyped-def]
    if isinstance(rows, Rows):
        return lambda rows, index, value: _store(rows, index, value)


@overload(operator.add, inline="always")
def _add(rows, index):  # type: ignore[no-untyped-def]
    if isinstance(rows, Rows):
        return lambda rows, index: _advance(rows, index)
