"""Kernels that read a query's rows: projections and pooling.

A query's rows are dealt in blocks to `SPLIT` programs, counted from its own first row, so its
sums do not depend on the rest of the batch.
"""

import triton
import triton.language as tl

from kgrctl.kernels.gpu.blocks import load_rows, load_vector, store_rows, store_sum

from .updates import EPSILON

BLOCK, SPLIT = tl.constexpr(32), tl.constexpr(16)


@triton.jit
def _own_rows(ptr):
    q = tl.program_id(0).to(tl.int64)
    return q, tl.load(ptr + q) + tl.program_id(1) * BLOCK, tl.load(ptr + q + 1)


@triton.jit
def read(
    ptr, states, w_key, w_score, toward, keys, score, sums, squares, cosine,
    A: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    q, start, end = _own_rows(ptr)
    first, second = tl.zeros([BLOCK, WIDE], tl.float32), tl.zeros([BLOCK, WIDE], tl.float32)
    for block in range(start, end, SPLIT * BLOCK):
        row = tl.arange(0, BLOCK).to(tl.int64) + block
        live = row < end
        state = load_rows(states, row, live, D, WIDE)
        first += state
        second += state * state
        for k in tl.static_range(A):
            tl.store(keys + row * A + k, tl.sum(state * load_vector(w_key, k, D, WIDE), 1), live)
        tl.store(score + row, tl.sum(state * load_vector(w_score, 0, D, WIDE), 1), live)
        length = tl.sqrt(tl.sum(state * state, 1) + EPSILON)
        tl.store(cosine + row, tl.sum(state * load_vector(toward, q, D, WIDE), 1) / length, live)
    store_sum(sums, q * SPLIT + tl.program_id(1), first, D, WIDE)
    store_sum(squares, q * SPLIT + tl.program_id(1), second, D, WIDE)


@triton.jit
def read_back(
    ptr, states, weights, d_keys, d_score, d_sums, d_squares, d_states, d_weights,
    A: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr, NARROW: tl.constexpr,
):  # fmt: skip
    """`weights` holds the A rows of key weights, then the score's."""
    q, start, end = _own_rows(ptr)
    line = tl.arange(0, NARROW)
    w = load_rows(weights, line, line <= A, D, WIDE)
    d_w = tl.zeros_like(w)
    d_sum, d_square = load_vector(d_sums, q, D, WIDE), load_vector(d_squares, q, D, WIDE)
    for block in range(start, end, SPLIT * BLOCK):
        row = tl.arange(0, BLOCK).to(tl.int64) + block
        live = row < end
        state, grad = load_rows(states, row, live, D, WIDE), load_rows(d_keys, row, live, A, NARROW)
        grad = tl.where(line[None, :] == A, tl.load(d_score + row, live, 0.0)[:, None], grad)
        store_rows(d_states, row, live, tl.dot(grad, w) + d_sum + 2 * state * d_square, D, WIDE)
        d_w = tl.dot(tl.trans(grad), state, d_w)
    store_rows(d_weights, (q * SPLIT + tl.program_id(1)) * (A + 1) + line, line <= A, d_w, D, WIDE)
