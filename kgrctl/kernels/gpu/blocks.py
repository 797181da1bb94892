"""Loads and stores of rows that are D wide, padded with zeros to the power of two WIDE."""

import triton
import triton.language as tl


@triton.jit
def load_rows(base, row, live, D: tl.constexpr, WIDE: tl.constexpr):
    column = tl.arange(0, WIDE)[None, :]
    return tl.load(base + row[:, None] * D + column, live[:, None] & (column < D), 0.0)


@triton.jit
def fetch_rows(base, row, D: tl.constexpr, WIDE: tl.constexpr):
    """Rows that all exist. It takes far fewer instructions than masking them."""
    column = tl.arange(0, WIDE)[None, :]
    places = base + row[:, None].to(tl.int64) * D + column
    return (tl.load(places) if D == WIDE else tl.load(places, column < D, 0.0)).to(tl.float32)


@triton.jit
def store_rows(base, row, live, values, D: tl.constexpr, WIDE: tl.constexpr):
    column = tl.arange(0, WIDE)[None, :]
    tl.store(base + row[:, None] * D + column, values, live[:, None] & (column < D))


@triton.jit
def load_vector(base, index, D: tl.constexpr, WIDE: tl.constexpr):
    """Row `index`, shaped [1, WIDE]."""
    column = tl.arange(0, WIDE)[None, :]
    return tl.load(base + index * D + column, column < D, 0.0)


@triton.jit
def store_sum(base, index, values, D: tl.constexpr, WIDE: tl.constexpr):
    """Store the sum of a block's rows as row `index`."""
    column = tl.arange(0, WIDE)
    tl.store(base + index * D + column, tl.sum(values, 0), column < D)


@triton.jit
def times(x, matrices, index, D: tl.constexpr, WIDE: tl.constexpr):
    """x @ matrices[index] on tensor cores: factors at the matrices' precision, sums in float32."""
    row = tl.arange(0, WIDE)
    matrix = load_rows(matrices + index * D * D, row, row < D, D, WIDE)
    return tl.dot(x.to(matrix.dtype), matrix)
