"""Edge kernels. A program walks `SLOTS` stretches of edges side by side.

Rows come sorted by degree. A light row is one stretch; a hub (`HUB`) is cut into `SLOTS`
stretches, which are reduced at the end. The forward pass pulls along each target's own edges,
so it needs no atomics and its sums have a fixed order. Offsets are 64-bit throughout.
"""

import triton
import triton.language as tl

from .blocks import load_rows, store_rows

SLOTS = tl.constexpr(32)
COPIES = tl.constexpr(64)  # relation gradients are spread over this many tables


@triton.jit
def _stretches(order, rows, query, entity, first, HUB: tl.constexpr):
    """Each slot's row, query, entity and range of edges, and whether the slot is in use."""
    slot = tl.arange(0, SLOTS)
    program = tl.program_id(0).to(tl.int64)
    place = program + 0 * slot if HUB else program * SLOTS + slot
    used = place < rows
    row = tl.load(order + place, used, 0)
    q, e = tl.load(query + row, used, 0), tl.load(entity + row, used, 0)
    start, end = tl.load(first + e, used, 0), tl.load(first + e + 1, used, 0)
    if HUB:
        share = tl.cdiv(end - start, SLOTS)
        start += slot * share
        end = tl.minimum(end, start + share)
    return row, q, e, start, end, used


@triton.jit
def _hidden_end(hidden, q, e):
    """The far end of the hidden edges at entity e, or -1, and their two possible relations."""
    subject, answer = tl.load(hidden + 4 * q), tl.load(hidden + 4 * q + 1)
    forward, backward = tl.load(hidden + 4 * q + 2), tl.load(hidden + 4 * q + 3)
    far = tl.where(e == subject, answer, tl.where(e == answer, subject, -1))
    return far, tl.where(e == subject, forward, backward), tl.where(e == answer, backward, forward)


@triton.jit
def _edge(relation, target, edge, end, loop, far, one, other):
    """Each slot's current edge, and whether it exists and is visible."""
    present = edge < end
    r, y = tl.load(relation + edge, present, 0), tl.load(target + edge, present, 0)
    hides = (y == far) & ((r == one) | (r == other) | ((one < 0) & (r != loop)))
    return r.to(tl.int64), y, present & ~hides


@triton.jit
def _alpha(keys, context, attention, x, pair, live, A: tl.constexpr):
    """Summed in a fixed order, so that both passes find the very same messages."""
    logit = tl.zeros([SLOTS], tl.float32)
    for k in tl.static_range(A):
        inner = tl.load(keys + x * A + k, live, 0.0) + tl.load(context + pair * A + k, live, 0.0)
        logit = tl.fma(tl.maximum(inner, 0.0), tl.load(attention + k), logit)
    return tl.sigmoid(logit)


@triton.jit
def _fold(values, HUB: tl.constexpr):
    return tl.sum(values, 0, keep_dims=True) + tl.zeros_like(values) if HUB else values


@triton.jit
def _writers(used, HUB: tl.constexpr):
    return tl.arange(0, SLOTS) == 0 if HUB else used


@triton.jit(do_not_specialize=["rows", "loop", "entities"])
def mark(
    order, rows, query, entity, first, relation, target, loop, hidden, entities,
    reached, HUB: tl.constexpr,
):  # fmt: skip
    _, q, e, edge, end, _used = _stretches(order, rows, query, entity, first, HUB)
    far, one, other = _hidden_end(hidden, q, e)
    while tl.max(end - edge) > 0:
        _r, y, live = _edge(relation, target, edge, end, loop, far, one, other)
        tl.store(reached + q * entities + y, 1, live)
        edge += 1


@triton.jit(do_not_specialize=["rows", "loop", "entities"])
def send(
    order, rows, query, entity, first, relation, target, loop, hidden, entities,
    table, states, keys, context, attention, scale, shift, out, strongest, shares,
    HUB: tl.constexpr, MAX: tl.constexpr, A: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    row, q, e, edge, end, used = _stretches(order, rows, query, entity, first, HUB)
    far, one, other = _hidden_end(hidden, q, e)
    result = tl.full([SLOTS, WIDE], float("-inf") if MAX else 0.0, tl.float32)
    ties = tl.zeros([SLOTS, WIDE], tl.float32)
    largest, count = tl.zeros([SLOTS], tl.float32), tl.zeros([SLOTS], tl.float32)
    for _ in range(tl.max(end - edge).to(tl.int32)):
        back, neighbour, live = _edge(relation, target, edge, end, loop, far, one, other)
        x = tl.load(table + q * entities + neighbour, live, -1).to(tl.int64)
        live &= x >= 0
        half = loop // 2
        r = tl.where(back == loop, back, tl.where(back < half, back + half, back - half))
        alpha = _alpha(keys, context, attention, x, q * (loop + 1) + r, live, A)
        state, m = load_rows(states, x, live, D, WIDE), load_rows(scale, r, live, D, WIDE)
        message = alpha[:, None] * tl.fma(state, m, load_rows(shift, r, live, D, WIDE))
        if MAX:
            beats = live[:, None] & (message > result)
            ties = tl.where(beats, 1.0, ties + (live[:, None] & (message == result)))
            result = tl.where(beats, message, result)
        else:
            result += message
        largest = tl.maximum(largest, tl.where(live, alpha, 0.0))
        count += live
        edge += 1
    write = _writers(used, HUB)
    if HUB:
        largest = tl.max(largest) + tl.zeros_like(largest)
    tl.store(strongest + row, largest, write)
    if MAX:
        if HUB:
            peak = tl.max(result, 0, keep_dims=True) + tl.zeros_like(ties)
            ties, result = _fold(tl.where(result == peak, ties, 0.0), HUB), peak
        store_rows(out, row, write, tl.where(ties > 0, result, 0.0), D, WIDE)
        store_rows(shares, row, write, ties, D, WIDE)
    else:
        store_rows(out, row, write, _fold(result, HUB), D, WIDE)
        tl.store(shares + row, _fold(count, HUB), write)


@triton.jit(do_not_specialize=["rows", "loop", "entities"])
def send_back(
    order, rows, query, entity, first, relation, target, loop, hidden, entities,
    table, states, keys, context, attention, scale, shift,
    peak, grad, d_states, d_keys, d_context, d_attention, d_scale, d_shift,
    HUB: tl.constexpr, MAX: tl.constexpr, A: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
    NARROW: tl.constexpr,
):  # fmt: skip
    """Sum the targets' gradients over each run of one relation, and differentiate at its end."""
    row, q, e, edge, end, used = _stretches(order, rows, query, entity, first, HUB)
    far, one, other = _hidden_end(hidden, q, e)
    column, narrow = tl.arange(0, WIDE)[None, :], tl.arange(0, NARROW)
    copy = (tl.program_id(0) % COPIES).to(tl.int64)
    state, key = load_rows(states, row, used, D, WIDE), load_rows(keys, row, used, A, NARROW)
    weights = tl.load(attention + narrow, narrow < A, 0.0)[None, :]
    d_state, arrived = tl.zeros_like(state), tl.zeros_like(state)
    d_key, d_weights = tl.zeros_like(key), tl.zeros_like(key)
    pending = tl.zeros([SLOTS], tl.int1)
    for _ in range(tl.max(end - edge).to(tl.int32)):
        r, neighbour, live = _edge(relation, target, edge, end, loop, far, one, other)
        y = tl.load(table + q * entities + neighbour, live, -1).to(tl.int64)
        live &= y >= 0
        pending |= live
        edge += 1
        flush = pending & (tl.load(relation + edge, edge < end, -1) != r)
        needed, pair = pending if MAX else flush, q * (loop + 1) + r
        alpha = _alpha(keys, context, attention, row, pair, needed, A)[:, None]
        m = load_rows(scale, r, needed, D, WIDE)
        value = tl.fma(state, m, load_rows(shift, r, needed, D, WIDE))
        incoming = load_rows(grad, y, live, D, WIDE)
        if MAX:
            incoming = tl.where(alpha * value == load_rows(peak, y, live, D, WIDE), incoming, 0.0)
        arrived += incoming
        d_value = tl.where(flush[:, None], alpha * arrived, 0.0)
        d_state += d_value * m
        place, mask = (copy * (loop + 1) + r)[:, None] * D + column, flush[:, None] & (column < D)
        tl.atomic_add(d_scale + place, d_value * state, mask, sem="relaxed")
        tl.atomic_add(d_shift + place, d_value, mask, sem="relaxed")
        d_logit = tl.sum(d_value * value, 1, keep_dims=True) * (1 - alpha)
        inner = tl.maximum(key + load_rows(context, pair, flush, A, NARROW), 0.0)
        d_inner = tl.where(inner > 0, d_logit * weights, 0.0)
        d_weights += d_logit * inner
        d_key += d_inner
        spot, within = pair[:, None] * A + narrow[None, :], flush[:, None] & (narrow < A)[None, :]
        tl.atomic_add(d_context + spot, d_inner, within, sem="relaxed")
        arrived = tl.where(flush[:, None], 0.0, arrived)
        pending &= ~flush
    write = _writers(used, HUB)
    store_rows(d_states, row, write, _fold(d_state, HUB), D, WIDE)
    store_rows(d_keys, row, write, _fold(d_key, HUB), A, NARROW)
    tl.atomic_add(d_attention + copy * A + narrow, tl.sum(d_weights, 0), narrow < A, sem="relaxed")
