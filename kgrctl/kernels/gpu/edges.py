"""Edge kernels. A program walks `SLOTS` stretches of edges side by side.

`order` lists the `hubs` first, then each query's other rows by degree. Such a row is one stretch;
a hub is cut into `SLOTS` stretches, which are reduced at the end. The forward pass pulls along each
target's own edges, so it needs no atomics and its sums have a fixed order. Offsets are 64-bit.

The kernels are bound by instructions, most of them spent on whole rows. So a round looks at `LOOK`
edges: the forward pass to skip those without a source, the backward pass to sum a run of one
relation and differentiate it once.
"""

import triton
import triton.language as tl

from .blocks import fetch_rows, load_rows, load_vector, store_rows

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
    MAX: tl.constexpr, OWN: tl.constexpr, A: tl.constexpr, NARROW: tl.constexpr,
    D: tl.constexpr, WIDE: tl.constexpr, SLOTS: tl.constexpr, LOOK: tl.constexpr,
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
        while tl.max((end - edge).to(tl.int32)) > 0:
            x, back, taken = tl.full([SLOTS], -1, tl.int32), far * 0, far * 0 + LOOK
            for k in tl.static_range(LOOK - 1, -1, -1):
                kind, near = _edge(relation, target, edge + k, end, loop, far, one, other)
                found = tl.load(table + q * entities + near, near >= 0, -1)
                x, back = tl.where(found >= 0, found, x), tl.where(found >= 0, kind, back)
                taken = tl.where(found >= 0, k + 1, taken)
            edge += taken
            live, x = x >= 0, tl.maximum(x, 0)  # an idle slot reads row 0, with alpha 0
            r = tl.where(back == loop, back, tl.where(back < half, back + half, back - half))
            pair = (q * (loop + 1) + r).to(tl.int32)
            inner = fetch_rows(keys, x, A, NARROW) + fetch_rows(context, pair, A, NARROW)
            vector = pair if OWN else r
            alpha = tl.where(live[:, None], _alpha(tl.maximum(inner, 0.0), weights, MAX), 0.0)
            state, m = fetch_rows(states, x, D, WIDE), fetch_rows(scale, vector, D, WIDE)
            value = tl.fma(state, m, fetch_rows(shift, vector, D, WIDE))
            if MAX:
                message = alpha * value
                beats = live[:, None] & (message > result)
                ties = tl.where(beats, 1.0, ties + (live[:, None] & (message == result)))
                result = tl.where(beats, message, result)
            else:
                result = tl.fma(value, alpha.broadcast_to(SLOTS, WIDE), result)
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
    MAX: tl.constexpr, OWN: tl.constexpr, SCALED: tl.constexpr, A: tl.constexpr,
    NARROW: tl.constexpr, D: tl.constexpr, WIDE: tl.constexpr,
    SLOTS: tl.constexpr, LOOK: tl.constexpr,
):  # fmt: skip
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
        state = state.to(tl.float32)
        d_state, d_key = tl.zeros_like(state), tl.zeros_like(key)
        while tl.max((end - edge).to(tl.int32)) > 0:
            r = tl.load(relation + edge, edge < end, 0)
            pair = (q * (loop + 1) + r).to(tl.int32)
            vector = pair if OWN else r
            inner = tl.maximum(key + fetch_rows(context, pair, A, NARROW), 0.0)
            alpha, m = _alpha(inner, weights, MAX), fetch_rows(scale, vector, D, WIDE)
            value = tl.fma(state, m, fetch_rows(shift, vector, D, WIDE))
            arrived, taken, last = tl.zeros_like(state), r * 0, r * 0 - 1
            for k in tl.static_range(LOOK):
                kind, near = _edge(relation, target, edge + k, end, loop, far, one, other)
                y = tl.load(table + q * entities + near, (near >= 0) & (kind == r), -1)
                incoming = load_rows(grad, y.to(tl.int64), y >= 0, D, WIDE).to(tl.float32)
                if MAX:
                    won = alpha * value == load_rows(peak, y.to(tl.int64), y >= 0, D, WIDE)
                    incoming = tl.where(won, incoming, 0.0)
                arrived, taken, last = arrived + incoming, taken + (kind == r), tl.maximum(last, y)
            edge += taken
            d_value, flush = alpha * arrived, last >= 0
            d_state = tl.fma(d_value, m, d_state)
            place = ((q if OWN else copy) * (loop + 1) + r)[:, None] * D + column
            mask = flush[:, None] & (column < D)
            if SCALED:
                tl.atomic_add(d_scale + place, d_value * state, mask, sem="relaxed")
            tl.atomic_add(d_shift + place, d_value, mask, sem="relaxed")
            d_logit = tl.sum(d_value * value, 1, keep_dims=True) * (1 - alpha)
            d_inner = tl.where(inner > 0, d_logit * weights, 0.0)
            d_weights += d_logit * inner
            d_key += d_inner
            spot = pair[:, None].to(tl.int64) * A + narrow[None, :]
            tl.atomic_add(
                d_context + spot, d_inner, (d_inner != 0) & (narrow < A)[None, :], sem="relaxed"
            )
        if share < count:
            write, d_state, d_key = tl.arange(0, SLOTS) == 0, _fold(d_state), _fold(d_key)
        store_rows(d_states, row, write, d_state, D, WIDE)
        store_rows(d_keys, row, write, d_key, A, NARROW)
    tl.atomic_add(d_attention + copy * A + narrow, tl.sum(d_weights, 0), narrow < A, sem="relaxed")
