"""Matrix products on tiles of `TILE` rows, small enough to stay in a core's own cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import FLOAT, INDEX, Rows, call, pointer, splat

TILE = 48
# The block of the result, rows by columns, that is held in registers.
_BLOCK = (8, 32) if binding.get_host_cpu_features().get("avx512f") else (6, 16)


def _pieces(length: int, size: int) -> Iterator[tuple[int, int, int]]:
    """(start, size, how many) of the whole blocks in a length, then of the remainder."""
    whole, rest = divmod(length, size)
    return (piece for piece in [(0, size, whole), (length - rest, rest, 1)] if all(piece[1:]))


def _product(module: Any, width: int, transposed: bool, add: bool) -> Any:
    """The LLVM function for c (+)= a @ b or a.T @ b, where all three are `width` wide."""
    name = f"tile_product_{width}_{transposed}_{add}"
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [FLOAT.as_pointer()] * 3), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    height, depth = (width, TILE) if transposed else (TILE, width)
    row_stride, depth_stride = (1, width) if transposed else (width, 1)

    def move(base: Any, index: Any, stride: int, start: int = 0) -> Any:
        return builder.gep(base, [builder.add(builder.mul(index, INDEX(stride)), INDEX(start))])

    def block(c: Any, a: Any, b: Any, rows: int, columns: int) -> None:
        vector = ir.VectorType(FLOAT, columns)
        results = [pointer(builder, c, INDEX(i * width), columns) for i in range(rows)]
        sums = [cgutils.alloca_once(builder, vector) for _ in results]
        for result, partial in zip(results, sums, strict=True):
            builder.store(builder.load(result, align=4) if add else vector(None), partial)
        with cgutils.for_range(builder, INDEX(depth)) as k:
            right = builder.load(
                pointer(builder, move(b, k.index, width), INDEX(0), columns), align=4
            )
            for i, partial in enumerate(sums):
                left = builder.load(move(a, k.index, depth_stride, i * row_stride))
                terms = splat(builder, left, columns), right, builder.load(partial)
                builder.store(call(builder, "fmuladd", *terms), partial)
        for result, partial in zip(results, sums, strict=True):
            builder.store(builder.load(partial), result, align=4)

    c, a, b = function.args
    for left_edge, columns, across in _pieces(width, _BLOCK[1]):
        with cgutils.for_range(builder, INDEX(across)) as j:
            c_strip, b_strip = (move(base, j.index, columns, left_edge) for base in (c, b))
            for top, rows, down in _pieces(height, _BLOCK[0]):
                with cgutils.for_range(builder, INDEX(down)) as i:
                    c_block = move(c_strip, i.index, rows * width, top * width)
                    a_block = move(a, i.index, rows * row_stride, top * row_stride)
                    block(c_block, a_block, b_strip, rows, columns)
    builder.ret_void()
    return function


def _operation(transposed: bool, add: bool) -> Any:
    @intrinsic
    def operation(_: Any, c: Rows, a: Rows, b: Rows) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
            builder.call(_product(builder.module, c.width, transposed, add), args)

        return types.void(c, a, b), generate

    return operation


set_product = _operation(transposed=False, add=False)  # tile = tile @ matrix
add_product = _operation(transposed=False, add=True)  # tile += tile @ matrix
add_outer = _operation(transposed=True, add=True)  # matrix += tile.T @ tile
