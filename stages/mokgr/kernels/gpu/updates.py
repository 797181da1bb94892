"""Node updates, each fused into one kernel over blocks of rows.

With `BACKWARD`, `out` holds the gradient of the new states: the block is recomputed and then
differentiated. `flipped` holds the transposed matrices. The two factors of each matrix's gradient
go to the planes of `saved`, for `outer` to multiply; vector gradients are summed per block.
"""

import triton
import triton.language as tl

from kgrctl.kernels.gpu.blocks import load_rows, load_vector, store_rows, store_sum, times

from .. import spec

OUTER_BLOCK = tl.constexpr(64)
EPSILON = tl.constexpr(spec.EPSILON)
RELU, TANH = tl.constexpr(spec.RELU), tl.constexpr(spec.TANH)
# For each matrix, the planes of `saved` that hold its input and its output's gradient.
GRU_FACTORS = [(0, 3), (1, 4), (1, 5), (1, 6), (2, 4), (2, 5), (2, 7)]
RESIDUAL_FACTORS = [(0, 4), (0, 5), (1, 4), (1, 5), (2, 6), (3, 6)]


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _block(origin, count, old, BLOCK: tl.constexpr):
    """The block's rows, their previous rows, and which of each exist."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    source = tl.load(origin + row, row < count, old)
    return row, row < count, source, source < old


@triton.jit
def _save(saved, plane, rows, row, live, values, D: tl.constexpr, WIDE: tl.constexpr):
    store_rows(saved, plane * rows.to(tl.int64) + row, live, values, D, WIDE)


@triton.jit(do_not_specialize=["count", "rows", "old", "masks"])
def gru(
    aggregate, previous, w, b, origin, dropout, count, rows, old, masks,
    out, flipped, d_aggregate, d_previous, saved, d_b,
    ACTIVATION: tl.constexpr,
    BACKWARD: tl.constexpr, BLOCK: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    if tl.program_id(0).to(tl.int64) * BLOCK >= tl.load(count):
        return
    row, live, source, is_old = _block(origin, tl.load(count), old, BLOCK)
    x, before = (
        load_rows(aggregate, row, live, D, WIDE),
        load_rows(previous, source, is_old, D, WIDE),
    )
    mask = load_rows(dropout, row % masks, live, D, WIDE)
    u, slope = times(x, w, 0, D, WIDE), mask
    if ACTIVATION == RELU:
        u, slope = tl.where(u < 0, 0.0, u), tl.where(u > 0, mask, 0.0)
    elif ACTIVATION == TANH:
        u = _tanh(u)
        slope = mask * (1 - u * u)
    u *= mask
    if BACKWARD:  # factors leave as soon as they are known, to free their registers
        for k in tl.static_range(3):
            _save(saved, k, rows, row, live, (x, u, before)[k], D, WIDE)
    reset = tl.sigmoid(
        times(u, w, 1, D, WIDE) + times(before, w, 4, D, WIDE) + load_vector(b, 0, D, WIDE)
    )
    keep = tl.sigmoid(
        times(u, w, 2, D, WIDE) + times(before, w, 5, D, WIDE) + load_vector(b, 1, D, WIDE)
    )
    carried = times(before, w, 6, D, WIDE) + load_vector(b, 3, D, WIDE)
    fresh = _tanh(times(u, w, 3, D, WIDE) + load_vector(b, 2, D, WIDE) + reset * carried)
    if not BACKWARD:
        store_rows(out, row, live, fresh + keep * (before - fresh), D, WIDE)
    else:
        grad = load_rows(out, row, live, D, WIDE)
        d_n = grad * (1 - keep) * (1 - fresh * fresh)
        d_r = d_n * carried * reset * (1 - reset)
        d_z = grad * (before - fresh) * keep * (1 - keep)
        d_hn = d_n * reset
        for k in tl.static_range(4):
            factor = (d_r, d_z, d_n, d_hn)[k]
            _save(saved, 4 + k, rows, row, live, factor, D, WIDE)
            store_sum(d_b, 4 * tl.program_id(0).to(tl.int64) + k, factor, D, WIDE)
        d_before = grad * keep + times(d_r, flipped, 4, D, WIDE) + times(d_z, flipped, 5, D, WIDE)
        store_rows(d_previous, source, is_old, d_before + times(d_hn, flipped, 6, D, WIDE), D, WIDE)
        d_u = times(d_r, flipped, 1, D, WIDE) + times(d_z, flipped, 2, D, WIDE)
        d_u = (d_u + times(d_n, flipped, 3, D, WIDE)) * slope
        _save(saved, 3, rows, row, live, d_u, D, WIDE)
        store_rows(d_aggregate, row, live, times(d_u, flipped, 0, D, WIDE), D, WIDE)


@triton.jit
def _mean(values, D: tl.constexpr):
    return tl.sum(values, 1, keep_dims=True) / D


@triton.jit(do_not_specialize=["count", "rows", "old", "masks"])
def residual(
    aggregate, previous, w, b, origin, dropout, count, rows, old, masks,
    out, flipped, d_aggregate, d_previous, saved, d_b, features, feature_row, d_features,
    BACKWARD: tl.constexpr, BLOCK: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    if tl.program_id(0).to(tl.int64) * BLOCK >= tl.load(count):
        return
    row, live, source, is_old = _block(origin, tl.load(count), old, BLOCK)
    column = tl.arange(0, WIDE)[None, :]
    a, before = (
        load_rows(aggregate, row, live, D, WIDE),
        load_rows(previous, source, is_old, D, WIDE),
    )
    feature = tl.load(feature_row + row, live, 0)
    x = before + load_rows(features, feature, live, D, WIDE)
    rms = tl.sqrt(_mean(a * a, D) + EPSILON)
    a, log_rms = a / rms, tl.log(rms)
    v_0, v_1 = load_vector(b, 0, D, WIDE), load_vector(b, 1, D, WIDE)
    half_0 = times(a, w, 0, D, WIDE) + times(x, w, 2, D, WIDE) + log_rms * v_0
    half_1 = times(a, w, 1, D, WIDE) + times(x, w, 3, D, WIDE) + log_rms * v_1
    half_0 = tl.maximum(half_0 + load_vector(b, 2, D, WIDE), 0.0, tl.PropagateNan.ALL)
    half_1 = tl.maximum(half_1 + load_vector(b, 3, D, WIDE), 0.0, tl.PropagateNan.ALL)
    if BACKWARD:
        for k in tl.static_range(4):
            _save(saved, k, rows, row, live, (a, x, half_0, half_1)[k], D, WIDE)
    change = (
        times(half_0, w, 4, D, WIDE) + times(half_1, w, 5, D, WIDE) + load_vector(b, 4, D, WIDE)
    )
    mask, gain = load_rows(dropout, row % masks, live, D, WIDE), load_vector(b, 5, D, WIDE)
    y = before + mask * change
    y = tl.where(column < D, y - _mean(y, D), 0.0)
    deviation = tl.sqrt(_mean(y * y, D) + EPSILON)
    normal = y / deviation
    if not BACKWARD:
        store_rows(out, row, live, normal * gain + load_vector(b, 6, D, WIDE), D, WIDE)
    else:
        grad = load_rows(out, row, live, D, WIDE)
        first = 7 * tl.program_id(0).to(tl.int64)
        store_sum(d_b, first + 5, grad * normal, D, WIDE)
        store_sum(d_b, first + 6, grad, D, WIDE)
        d_y = grad * gain
        d_y = (d_y - _mean(d_y, D) - normal * _mean(d_y * normal, D)) / deviation
        d_change = d_y * mask
        d_0 = tl.where(half_0 > 0, times(d_change, flipped, 4, D, WIDE), 0.0)
        d_1 = tl.where(half_1 > 0, times(d_change, flipped, 5, D, WIDE), 0.0)
        for k in tl.static_range(3):
            factor = (d_0, d_1, d_change)[k]
            _save(saved, 4 + k, rows, row, live, factor, D, WIDE)
            store_sum(d_b, first + 2 + k, factor, D, WIDE)
            if k < 2:
                store_sum(d_b, first + k, factor * log_rms, D, WIDE)
        along = _mean(d_0 * v_0 + d_1 * v_1, D)
        d_x = times(d_0, flipped, 2, D, WIDE) + times(d_1, flipped, 3, D, WIDE)
        store_rows(d_previous, source, is_old, d_y + d_x, D, WIDE)
        place = feature[:, None] * D + column
        tl.atomic_add(d_features + place, d_x, live[:, None] & (column < D), sem="relaxed")
        d_a = times(d_0, flipped, 0, D, WIDE) + times(d_1, flipped, 1, D, WIDE)
        along -= _mean(d_a * a, D)
        store_rows(d_aggregate, row, live, (d_a + a * along) / rms, D, WIDE)


@triton.jit(do_not_specialize=["count", "rows"])
def outer(saved, factors, count, rows, partial, D: tl.constexpr, WIDE: tl.constexpr):
    """Program (k, p) sums its share of saved[i].T @ saved[j], where (i, j) = factors[k]."""
    k, part, parts = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    left = saved + tl.load(factors + 2 * k) * rows * D
    right = saved + tl.load(factors + 2 * k + 1) * rows * D
    product = tl.zeros([WIDE, WIDE], tl.float32)
    real = tl.load(count)
    for block in range(part, tl.cdiv(real, OUTER_BLOCK).to(tl.int32), parts):
        row = tl.arange(0, OUTER_BLOCK).to(tl.int64) + tl.cast(block, tl.int64) * OUTER_BLOCK
        x, y = load_rows(left, row, row < real, D, WIDE), load_rows(right, row, row < real, D, WIDE)
        product = tl.dot(tl.trans(x), y, product)
    line = tl.arange(0, WIDE)
    store_rows(partial, (k * parts + part) * D + line, line < D, product, D, WIDE)
