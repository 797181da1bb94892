"""Edge kernels. A thread takes one query at a time and pushes along its nodes' outgoing edges,
so nothing is shared between threads and sums have a fixed order."""

from typing import Any

from numba.cpython.unsafe.numbers import trailing_zeros

from ...graph.hiding import ANY_RELATION
from .launch import helper, kernel, owns
from .simd import maximum, sigmoid, total, zero


@helper
def _hides(hidden: Any, q: int, loop: int, x: int, relation: int, y: int) -> bool:
    subject, answer, forward = hidden[4 * q], hidden[4 * q + 1], hidden[4 * q + 2]
    anything = (forward == ANY_RELATION) & (relation != loop)
    there = (x == subject) & (y == answer) & (anything | (relation == forward))
    return there | ((x == answer) & (y == subject) & (anything | (relation == hidden[4 * q + 3])))


@kernel
def mark(args: Any, part: int, parts: int) -> None:
    """Set each active query's bit for every new neighbour, and count the bits."""
    first, relation, target, loop, hidden, queries, ptr, entity, active, bits, groups, count = args[
        0
    ]
    for q in range(queries):
        if not (active[q] and owns(ptr, queries, q, part, parts)):
            continue
        used, words, found = 65 * groups * q, 65 * groups * q + groups, 0
        for row in range(ptr[q], ptr[q + 1]):
            bits[words + (entity[row] >> 6)] |= 1 << (entity[row] & 63)
        for row in range(ptr[q], ptr[q + 1]):
            x = entity[row]
            guarded = (x == hidden[4 * q]) | (x == hidden[4 * q + 1])
            for edge in range(first[x], first[x + 1]):
                y = target[edge]
                if not (guarded and _hides(hidden, q, loop, x, relation[edge], y)):
                    word = bits[words + (y >> 6)]
                    if not word:
                        bits[used + (y >> 12)] |= 1 << (y >> 6 & 63)
                    bits[words + (y >> 6)] = word | 1 << (y & 63)
                    found += ~word >> (y & 63) & 1
        for row in range(ptr[q], ptr[q + 1]):
            x = entity[row]
            bits[words + (x >> 6)] &= ~(1 << (x & 63))
            bits[used + (x >> 12)] |= 1 << (x >> 6 & 63)
        count[q] = found


@kernel
def list_marked(args: Any, part: int, parts: int) -> None:
    """It clears the bits as it goes."""
    queries, ptr, entity, bits, groups = args[0]
    for q in range(queries):
        if not owns(ptr, queries, q, part, parts):
            continue
        used, row = 65 * groups * q, ptr[q]
        for group in range(groups):
            words, bits[used + group] = bits[used + group], 0
            while words:
                w, words = 64 * group + trailing_zeros(words), words & words - 1
                word, bits[used + groups + w] = bits[used + groups + w], 0
                while word:
                    entity[row] = 64 * w + trailing_zeros(word)
                    word, row = word & word - 1, row + 1


@kernel
def send(args: Any, part: int, parts: int) -> None:
    """`slot` maps this query's entities to target rows, and is -1 between queries."""
    (
        first, relation, target, loop, hidden, queries, ptr, entity, target_ptr, target_entity,
        states, keys, context, attention, scale, shift, stride, slot, entities,
        take_max, out, strongest, count, ties,
    ) = args[0]  # fmt: skip
    base = part * entities
    for q in range(queries):
        if target_ptr[q] == target_ptr[q + 1] or not owns(target_ptr, queries, q, part, parts):
            continue
        for y in range(target_ptr[q], target_ptr[q + 1]):
            slot[base + target_entity[y]] = y
            out[y], strongest[y], count[y] = 0, 0, 0
        for row in range(ptr[q], ptr[q + 1]):
            x = entity[row]
            guarded = (x == hidden[4 * q]) | (x == hidden[4 * q + 1])
            current, alpha, message = -1, sigmoid(0), zero(out)
            for edge in range(first[x], first[x + 1]):
                y, r = slot[base + target[edge]], relation[edge]
                if y < 0 or (guarded and _hides(hidden, q, loop, x, r, target[edge])):
                    continue
                if r != current:  # a run of one relation sends one message
                    current = r
                    inner = maximum(keys[row] + context[q * (loop + 1) + r], 0)
                    alpha = sigmoid(total(inner * attention[0]))
                    kind = q * stride + r
                    message = alpha * (states[row] * scale[kind] + shift[kind])
                if not take_max:
                    out[y] += message
                elif count[y] == 0:
                    out[y], ties[y] = message, 1
                else:
                    ties[y] = ties[y] * (out[y] >= message) + (message >= out[y])
                    out[y] = maximum(message, out[y])
                strongest[y] = maximum(alpha, strongest[y])
                count[y] += 1
        for y in range(target_ptr[q], target_ptr[q + 1]):
            slot[base + target_entity[y]] = -1


@kernel
def send_back(args: Any, part: int, parts: int) -> None:
    """Sum the targets' gradients over each run of one relation, then differentiate once."""
    (
        first, relation, target, loop, hidden, queries, ptr, entity, target_ptr, target_entity,
        states, keys, context, attention, scale, shift, stride, slot, entities,
        take_max, peak, grad, d_states, d_keys, d_context, d_attention, d_scale, d_shift,
    ) = args[0]  # fmt: skip
    base, kinds = part * entities, loop + 1
    for q in range(queries):
        if not owns(target_ptr, queries, q, part, parts):
            continue
        for y in range(target_ptr[q], target_ptr[q + 1]):
            slot[base + target_entity[y]] = y
        d_weights = zero(attention)
        for row in range(ptr[q], ptr[q + 1]):
            x = entity[row]
            guarded = (x == hidden[4 * q]) | (x == hidden[4 * q + 1])
            d_state, d_key = zero(states), zero(keys)
            edge = first[x]
            end = first[x + 1] if target_ptr[q] < target_ptr[q + 1] else edge
            while edge < end:
                r = relation[edge]
                inner = maximum(keys[row] + context[q * kinds + r], 0)
                alpha = sigmoid(total(inner * attention[0]))
                kind, sums = q * stride + r, (q if stride else part) * kinds + r
                value = states[row] * scale[kind] + shift[kind]
                arrived = zero(grad)
                while edge < end and relation[edge] == r:
                    y = slot[base + target[edge]]
                    if y >= 0 and not (guarded and _hides(hidden, q, loop, x, r, target[edge])):
                        arrived += grad[y] * (alpha * value == peak[y]) if take_max else grad[y]
                    edge += 1
                d_value = alpha * arrived
                d_state += d_value * scale[kind]
                d_scale[sums] += d_value * states[row]
                d_shift[sums] += d_value
                d_logit = total(d_value * value) * (1 - alpha)
                d_inner = d_logit * attention[0] * (inner > 0)
                d_weights += d_logit * inner
                d_key += d_inner
                d_context[q * kinds + r] += d_inner
            d_states[row], d_keys[row] = d_state, d_key
        d_attention[part] += d_weights
        for y in range(target_ptr[q], target_ptr[q + 1]):
            slot[base + target_entity[y]] = -1
