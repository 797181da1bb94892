"""Dot products of chosen pairs of rows, without gathering the rows."""

import triton
import triton.language as tl

from .blocks import load_rows

BLOCK = tl.constexpr(16)


@triton.jit(do_not_specialize=["pairs"])
def dots(
    left, right, rows, columns, out, d_left, d_right, pairs,
    BACKWARD: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    k = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    i, j = tl.load(rows + k, k < pairs, 0), tl.load(columns + k, k < pairs, -1)
    x, y = load_rows(left, i, j >= 0, D, WIDE), load_rows(right, j, j >= 0, D, WIDE)
    if BACKWARD:
        grad, column = tl.load(out + k, j >= 0, 0.0)[:, None], tl.arange(0, WIDE)[None, :]
        mask = (j >= 0)[:, None] & (column < D)
        tl.atomic_add(d_left + i[:, None] * D + column, grad * y, mask, sem="relaxed")
        tl.atomic_add(d_right + j[:, None] * D + column, grad * x, mask, sem="relaxed")
    else:
        tl.store(out + k, tl.sum(x * y, 1), k < pairs)
