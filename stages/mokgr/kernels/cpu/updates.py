"""Node updates, each fused into one pass over tiles of rows.

With `backward` set, `out` holds the gradient of the new states: the tile is recomputed and then
differentiated. `flipped` holds the transposed matrices. Each part sums parameter gradients into
its own copy. The last tile is padded with zeros, whose gradients are zero.
"""

import math
from typing import Any

from kgrctl.kernels.cpu.launch import helper, kernel
from kgrctl.kernels.cpu.simd import maximum, sigmoid, tanh, total, width_of, zero
from kgrctl.kernels.cpu.tiles import TILE, add_outer, add_product, set_product

from ..spec import EPSILON, RELU, TANH

SCRATCH = 8 * TILE  # rows for each part


@helper
def _share(rows: int, part: int, parts: int) -> range:
    tiles = (rows + TILE - 1) // TILE
    return range(tiles * part // parts * TILE, tiles * (part + 1) // parts * TILE, TILE)


@helper
def _tiles(scratch: Any, part: int) -> Any:
    t = scratch + part * SCRATCH
    return (
        t,
        t + TILE,
        t + 2 * TILE,
        t + 3 * TILE,
        t + 4 * TILE,
        t + 5 * TILE,
        t + 6 * TILE,
        t + 7 * TILE,
    )


@kernel
def gru(args: Any, part: int, parts: int) -> None:
    (
        aggregate, previous, w, b, origin, dropout, rows, old, masks, scratch, backward, out,
        flipped, d_aggregate, d_previous, d_w, d_b, activation,
    ) = args[0]  # fmt: skip
    d = width_of(w)
    d_w, d_b = d_w + part * 7 * d, d_b + part * 4
    x, before, u, slope, r, z, n, hn = _tiles(scratch, part)
    for start in _share(rows, part, parts):
        size, any_old = min(TILE, rows - start), False
        for i in range(TILE):
            x[i] = aggregate[start + i] if i < size else zero(x)
            before[i] = 0
            if i < size and origin[start + i] < old:
                before[i], any_old = previous[origin[start + i]], True
        set_product(u, x, w)
        for i in range(TILE):
            value, mask = u[i], dropout[(start + i) % masks]
            derivative = mask
            if activation == RELU:
                value = maximum(value, 0)
                derivative = mask * (value > 0)
            elif activation == TANH:
                value = tanh(value)
                derivative = mask * (1 - value * value)
            u[i], slope[i], hn[i] = value * mask, derivative, 0
        set_product(r, u, w + d)
        set_product(z, u, w + 2 * d)
        set_product(n, u, w + 3 * d)
        if any_old:
            add_product(r, before, w + 4 * d)
            add_product(z, before, w + 5 * d)
            add_product(hn, before, w + 6 * d)
        for i in range(TILE):
            reset, keep, carried = sigmoid(r[i] + b[0]), sigmoid(z[i] + b[1]), hn[i] + b[3]
            fresh = tanh(n[i] + b[2] + reset * carried)
            if not backward:
                if i < size:
                    out[start + i] = fresh + keep * (before[i] - fresh)
                continue
            grad = out[start + i] if i < size else zero(out)
            n[i] = grad * (1 - keep) * (1 - fresh * fresh)
            r[i] = n[i] * carried * reset * (1 - reset)
            z[i] = grad * (before[i] - fresh) * keep * (1 - keep)
            hn[i] = n[i] * reset
            d_b[0] += r[i]
            d_b[1] += z[i]
            d_b[2] += n[i]
            d_b[3] += hn[i]
            if i < size and origin[start + i] < old:
                d_previous[origin[start + i]] = grad * keep
        if not backward:
            continue
        if any_old:
            add_outer(d_w + 4 * d, before, r)
            add_outer(d_w + 5 * d, before, z)
            add_outer(d_w + 6 * d, before, hn)
            set_product(before, r, flipped + 4 * d)
            add_product(before, z, flipped + 5 * d)
            add_product(before, hn, flipped + 6 * d)
        add_outer(d_w + d, u, r)
        add_outer(d_w + 2 * d, u, z)
        add_outer(d_w + 3 * d, u, n)
        set_product(u, r, flipped + d)
        add_product(u, z, flipped + 2 * d)
        add_product(u, n, flipped + 3 * d)
        for i in range(TILE):
            u[i] *= slope[i]
        add_outer(d_w, x, u)
        set_product(x, u, flipped)
        for i in range(size):
            d_aggregate[start + i] = x[i]
            if origin[start + i] < old:
                d_previous[origin[start + i]] += before[i]


@kernel
def residual(args: Any, part: int, parts: int) -> None:
    (
        aggregate, previous, w, b, origin, dropout, rows, old, masks, scratch, backward, out,
        flipped, d_aggregate, d_previous, d_w, d_b,
        features, feature_row, feature_count, d_features, scalars,
    ) = args[0]  # fmt: skip
    d = width_of(w)
    d_w, d_b, d_features = d_w + part * 6 * d, d_b + part * 7, d_features + part * feature_count
    a, x, y, half_0, half_1, change, d_0, d_1 = _tiles(scratch, part)
    inverse_rms, log_rms = 2 * TILE * part, 2 * TILE * part + TILE  # offsets in `scalars`
    for start in _share(rows, part, parts):
        size = min(TILE, rows - start)
        for i in range(TILE):
            a[i], x[i], y[i] = 0, 0, 0
            if i < size:
                if origin[start + i] < old:
                    y[i] = previous[origin[start + i]]
                a[i], x[i] = aggregate[start + i], y[i] + features[feature_row[start + i]]
            scalars[log_rms + i] = total(a[i] * a[i]) * (1 / d) + EPSILON
        for i in range(TILE):
            scalars[inverse_rms + i] = 1 / math.sqrt(scalars[log_rms + i])
            scalars[log_rms + i] = 0.5 * math.log(scalars[log_rms + i])
        for i in range(TILE):
            a[i] *= scalars[inverse_rms + i]
            half_0[i] = scalars[log_rms + i] * b[0] + b[2]
            half_1[i] = scalars[log_rms + i] * b[1] + b[3]
        add_product(half_0, a, w)
        add_product(half_1, a, w + d)
        add_product(half_0, x, w + 2 * d)
        add_product(half_1, x, w + 3 * d)
        for i in range(TILE):
            half_0[i], half_1[i], change[i] = maximum(half_0[i], 0), maximum(half_1[i], 0), b[4]
        add_product(change, half_0, w + 4 * d)
        add_product(change, half_1, w + 5 * d)
        for i in range(TILE):
            y[i] += dropout[(start + i) % masks] * change[i]
            y[i] -= total(y[i]) * (1 / d)
        for i in range(TILE):
            inverse_deviation = 1 / math.sqrt(total(y[i] * y[i]) * (1 / d) + EPSILON)
            normal = y[i] * inverse_deviation
            if not backward:
                if i < size:
                    out[start + i] = normal * b[5] + b[6]
                continue
            grad = out[start + i] if i < size else zero(out)
            d_b[5] += grad * normal
            d_b[6] += grad
            grad *= b[5]
            y[i] = (
                grad - (total(grad) + normal * total(grad * normal)) * (1 / d)
            ) * inverse_deviation
            change[i] = y[i] * dropout[(start + i) % masks]
            d_b[4] += change[i]
        if not backward:
            continue
        add_outer(d_w + 4 * d, half_0, change)
        add_outer(d_w + 5 * d, half_1, change)
        set_product(d_0, change, flipped + 4 * d)
        set_product(d_1, change, flipped + 5 * d)
        for i in range(TILE):
            d_0[i] *= half_0[i] > 0
            d_1[i] *= half_1[i] > 0
            d_b[0] += d_0[i] * scalars[log_rms + i]
            d_b[1] += d_1[i] * scalars[log_rms + i]
            d_b[2] += d_0[i]
            d_b[3] += d_1[i]
        add_outer(d_w, a, d_0)
        add_outer(d_w + d, a, d_1)
        add_outer(d_w + 2 * d, x, d_0)
        add_outer(d_w + 3 * d, x, d_1)
        d_a, d_x = half_0, half_1
        set_product(d_a, d_0, flipped)
        add_product(d_a, d_1, flipped + d)
        set_product(d_x, d_0, flipped + 2 * d)
        add_product(d_x, d_1, flipped + 3 * d)
        for i in range(size):
            along = total(d_0[i] * b[0] + d_1[i] * b[1] - d_a[i] * a[i]) * (1 / d)
            d_aggregate[start + i] = (d_a[i] + a[i] * along) * scalars[inverse_rms + i]
            d_features[feature_row[start + i]] += d_x[i]
            if origin[start + i] < old:
                d_previous[origin[start + i]] = y[i] + d_x[i]
