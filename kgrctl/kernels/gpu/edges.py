"""Edge kernels. A program walks `SLOTS` stretches of edges side by side.

`order` lists the `hubs` first, then each query's other rows by degree. Such a row is one stretch;
a hub is cut into `SLOTS` stretches, which are reduced at the end. The forward pass pulls along each
target's own edges, so it needs no atomics and its sums have a fixed order. Offsets are 64-bit.

An edge leads to an entity, then to its row, then to its state. The loops look two edges ahead, so
that these three loads overlap.
"""

import triton
import triton.language as tl

from .blocks import load_rows, load_vector, store_rows

COPIES = tl.constexpr(64)  # relation gradients are spread over this many tables


@triton.jit
def _shares(hubs, rows, SLOTS: tl.constexpr):
    """The number of hubs, and of shares of work. Only the device knows them, so programs loop."""
    count = tl.load(hubs)
    return count, (count + tl.cdiv(tl.load(rows) - count, SLOTS)).to(tl.int32)


@triton.jit
def _stretches(share, hubs, order, rows, query, entity, first, SLOTS: tl.constexpr):
    """Each slot's row, query, entity and range of edges, and whether the slot is in use."""
    slot, hub = tl.arange(0, SLOTS), share < hubs
    place = tl.where(hub, share, hubs + (share - hubs) * SLOTS + slot)
    used = place < tl.load(rows)
    row = tl.load(order + place, used, 0)
    q, e = tl.load(query + row, used, 0), tl.load(entity + row, used, 0)
    start, end = tl.load(first + e, used, 0), tl.load(first + e + 1, used, 0)
    each = tl.cdiv((end - start).to(tl.int32), SLOTS)
    start += tl.where(hub, slot * each, 0)
    return row, q, e, start, tl.where(hub, tl.minimum(end, start + each), end), used


@triton.jit
def _hidden_end(hidden, q, e):
    """The far end of the hidden edges at entity e, or -1, and their two possible relations."""
    subject, answer = tl.load(hidden + 4 * q), tl.load(hidden + 4 * q + 1)
    forward, backward = tl.load(hidden + 4 * q + 2), tl.load(hidden + 4 * q + 3)
    far = tl.where(e == subject, answer, tl.where(e == answer, subject, -1))
    one, other = tl.where(e == subject, forward, backward), tl.where(e == answer, backward, forward)
    return far.to(tl.int32), one.to(tl.int32), other.to(tl.int32)


@triton.jit
def _edge(relation, target, edge, end, loop, far, one, other):
    """An edge's relation and far end. Past a stretch both are -1; if hidden, the far end is."""
    r, y = tl.load(relation + edge, edge < end, -1), tl.load(target + edge, edge < end, -1)
    hides = (y == far) & ((r == one) | (r == other) | ((one < 0) & (r != loop)))
    return r, tl.where(hides, -1, y)


@triton.jit
def _alpha(inner, weights, MAX: tl.constexpr):
    """To find a maximum again, both passes must round alike, whatever the order of the sum."""
    terms = inner.to(tl.float64) * weights if MAX else inner * weights
    return tl.sigmoid(tl.sum(terms, 1, keep_dims=True).to(tl.float32))


@triton.jit
def _fold(values):
    """Give every slot the sum of all."""
    return tl.sum(values, 0, keep_dims=True) + tl.zeros_like(values)


@triton.jit(do_not_specialize=["rows", "loop", "entities"])
def mark(
    order, hubs, rows, query, entity, first, relation, target, loop, hidden, entities,
    active, reached, SLOTS: tl.constexpr,
):  # fmt: skip
    count, shares = _shares(hubs, rows, SLOTS)
    for share in range(tl.program_id(0), shares, tl.num_programs(0)):
        _, q, e, edge, end, _used = _stretches(
            share, count, order, rows, query, entity, first, SLOTS
        )
        far, one, other = _hidden_end(hidden, q, e)
        end = tl.where(tl.load(active + q) != 0, end, edge)
        for step in range(tl.max((end - edge).to(tl.int32))):
            _r, y = _edge(relation, target, edge + step, end, loop, far, one, other)
            tl.store(reached + q * entities + y, 1, y >= 0)


@triton.jit(do_not_specialize=["rows", "loop", "entities"])
def send(
    order, hubs, rows, query, entity, first, relation, target, loop, hidden, entities,
    table, states, keys, context, attention, scale, shift, out, strongest, sharing,
    MAX: tl.constexpr, A: tl.constexpr, NARROW: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
    SLOTS: tl.constexpr,
):  # fmt: skip
    count, shares = _shares(hubs, rows, SLOTS)
    weights, half = load_vector(attention, 0, A, NARROW), loop // 2
    for share in range(tl.program_id(0), shares, tl.num_programs(0)):
        row, q, e, edge, end, write = _stretches(
            share, count, order, rows, query, entity, first, SLOTS
        )
        far, one, other = _hidden_end(hidden, q, e)
        result = tl.full([SLOTS, WIDE], float("-inf") if MAX else 0.0, tl.float32)
        ties = tl.zeros([SLOTS, WIDE], tl.float32)
        largest, arrivals = tl.zeros([SLOTS, 1], tl.float32), tl.zeros([SLOTS], tl.float32)
        back_1, x_1 = _edge(relation, target, edge, end, loop, far, one, other)
        back_2, near_2 = _edge(relation, target, edge + 1, end, loop, far, one, other)
        x_1 = tl.load(table + q * entities + x_1, x_1 >= 0, -1)
        for step in range(2, 2 + tl.max((end - edge).to(tl.int32))):
            back, x, live, back_1 = back_1, x_1.to(tl.int64), x_1 >= 0, back_2
            x_1 = tl.load(table + q * entities + near_2, near_2 >= 0, -1)
            back_2, near_2 = _edge(relation, target, edge + step, end, loop, far, one, other)
            r = tl.where(back == loop, back, tl.where(back < half, back + half, back - half))
            inner = load_rows(keys, x, live, A, NARROW)
            inner += load_rows(context, q * (loop + 1) + r, live, A, NARROW)
            alpha = tl.where(live[:, None], _alpha(tl.maximum(inner, 0.0), weights, MAX), 0.0)
            state, m = load_rows(states, x, live, D, WIDE), load_rows(scale, r, live, D, WIDE)
            message = alpha * tl.fma(state, m, load_rows(shift, r, live, D, WIDE))
            if MAX:
                beats = live[:, None] & (message > result)
                ties = tl.where(beats, 1.0, ties + (live[:, None] & (message == result)))
                result = tl.where(beats, message, result)
            else:
                result += message
            largest = tl.maximum(largest, alpha)
            arrivals += live
        if share < count:
            write, largest = tl.arange(0, SLOTS) == 0, tl.max(largest) + tl.zeros_like(largest)
            if MAX:
                peak = tl.max(result, 0, keep_dims=True) + tl.zeros_like(ties)
                ties, result = _fold(tl.where(result == peak, ties, 0.0)), peak
            else:
                result, arrivals = _fold(result), _fold(arrivals)
        store_rows(strongest, row, write, largest, 1, 1)
        if MAX:
            store_rows(out, row, write, tl.where(ties > 0, result, 0.0), D, WIDE)
            store_rows(sharing, row, write, ties, D, WIDE)
        else:
            store_rows(out, row, write, result, D, WIDE)
            tl.store(sharing + row, arrivals, write)


@triton.jit(do_not_specialize=["rows", "loop", "entities"])
def send_back(
    order, hubs, rows, query, entity, first, relation, target, loop, hidden, entities,
    table, states, keys, context, attention, scale, shift,
    peak, grad, d_states, d_keys, d_context, d_attention, d_scale, d_shift,
    MAX: tl.constexpr, SCALED: tl.constexpr, A: tl.constexpr, NARROW: tl.constexpr,
    D: tl.constexpr, WIDE: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """Sum the targets' gradients over each run of one relation, and differentiate at its end."""
    count, shares = _shares(hubs, rows, SLOTS)
    column, narrow = tl.arange(0, WIDE)[None, :], tl.arange(0, NARROW)
    copy = (tl.program_id(0) % COPIES).to(tl.int64)
    weights = load_vector(attention, 0, A, NARROW)
    d_weights = tl.zeros([SLOTS, NARROW], tl.float32)
    for share in range(tl.program_id(0), shares, tl.num_programs(0)):
        row, q, e, edge, end, write = _stretches(
            share, count, order, rows, query, entity, first, SLOTS
        )
        far, one, other = _hidden_end(hidden, q, e)
        state, key = load_rows(states, row, write, D, WIDE), load_rows(keys, row, write, A, NARROW)
        d_state, arrived, d_key = tl.zeros_like(state), tl.zeros_like(state), tl.zeros_like(key)
        pending = tl.zeros([SLOTS], tl.int32)  # a mask here breaks Triton 3.6's layout pass
        r_1, y_1 = _edge(relation, target, edge, end, loop, far, one, other)
        r_2, near_2 = _edge(relation, target, edge + 1, end, loop, far, one, other)
        y_1 = tl.load(table + q * entities + y_1, y_1 >= 0, -1)
        for step in range(2, 2 + tl.max((end - edge).to(tl.int32))):
            r, y, live, r_1 = r_1, y_1.to(tl.int64), y_1 >= 0, r_2
            y_1 = tl.load(table + q * entities + near_2, near_2 >= 0, -1)
            r_2, near_2 = _edge(relation, target, edge + step, end, loop, far, one, other)
            pending += live
            flush = (pending > 0) & (r_1 != r)
            needed, pair = live | flush if MAX else flush, q * (loop + 1) + r
            inner = tl.maximum(key + load_rows(context, pair, needed, A, NARROW), 0.0)
            alpha = _alpha(inner, weights, MAX)
            m = load_rows(scale, r, needed, D, WIDE)
            value = tl.fma(state, m, load_rows(shift, r, needed, D, WIDE))
            incoming = load_rows(grad, y, live, D, WIDE)
            if MAX:
                won = alpha * value == load_rows(peak, y, live, D, WIDE)
                incoming = tl.where(won, incoming, 0.0)
            arrived += incoming
            d_value = tl.where(flush[:, None], alpha * arrived, 0.0)
            d_state += d_value * m
            place = (copy * (loop + 1) + r)[:, None] * D + column
            mask = flush[:, None] & (column < D)
            if SCALED:
                tl.atomic_add(d_scale + place, d_value * state, mask, sem="relaxed")
            tl.atomic_add(d_shift + place, d_value, mask, sem="relaxed")
            d_logit = tl.sum(d_value * value, 1, keep_dims=True) * (1 - alpha)
            d_inner = tl.where(inner > 0, d_logit * weights, 0.0)
            d_weights += d_logit * inner
            d_key += d_inner
            spot = pair[:, None] * A + narrow[None, :]
            tl.atomic_add(d_context + spot, d_inner, flush[:, None] & (inner > 0), sem="relaxed")
            arrived = tl.where(flush[:, None], 0.0, arrived)
            pending = tl.where(flush, 0, pending)
        if share < count:
            write, d_state, d_key = tl.arange(0, SLOTS) == 0, _fold(d_state), _fold(d_key)
        store_rows(d_states, row, write, d_state, D, WIDE)
        store_rows(d_keys, row, write, d_key, A, NARROW)
    tl.atomic_add(d_attention + copy * A + narrow, tl.sum(d_weights, 0), narrow < A, sem="relaxed")
