"""Kernels that read a query's rows: projections, pooling and top-k."""

import math
from typing import Any

from numba import int32

from ..spec import EPSILON
from .launch import kernel, owns
from .simd import total, zero


@kernel
def read(args: Any, part: int, parts: int) -> None:
    (
        queries, ptr, states, w_key, narrow, w_score, toward, keys, score, sums, squares, cosine,
    ) = args[0]  # fmt: skip
    for q in range(queries):
        if not owns(ptr, queries, q, part, parts):
            continue
        first, second = zero(states), zero(states)
        for row in range(ptr[q], ptr[q + 1]):
            state = states[row]
            first += state
            second += state * state
            for k in range(narrow):
                keys[row * narrow + k] = total(state * w_key[k])
            score[row] = total(state * w_score[0])
            cosine[row] = total(state * toward[q]) / math.sqrt(total(state * state) + EPSILON)
        sums[q], squares[q] = first, second


@kernel
def read_back(args: Any, part: int, parts: int) -> None:
    (
        queries, ptr, states, w_key, narrow, w_score,
        d_keys, d_score, d_sums, d_squares, d_states, d_w,
    ) = args[0]  # fmt: skip
    d_w = d_w + part * (narrow + 1)
    for q in range(queries):
        if not owns(ptr, queries, q, part, parts):
            continue
        for row in range(ptr[q], ptr[q + 1]):
            state = states[row]
            grad = d_sums[q] + 2 * state * d_squares[q] + d_score[row] * w_score[0]
            d_w[narrow] += d_score[row] * state
            for k in range(narrow):
                d_key = d_keys[row * narrow + k]
                grad += d_key * w_key[k]
                d_w[k] += d_key * state
            d_states[row] = grad


@kernel
def select(args: Any, part: int, parts: int) -> None:
    queries, ptr, values, rankings, k, chosen = args[0]
    for q in range(queries):
        if not owns(ptr, queries, q, part, parts):
            continue
        for ranking in range(rankings):
            start, end = ranking * ptr[queries] + ptr[q], ranking * ptr[queries] + ptr[q + 1]
            cut, above = -(2**31), 0  # the largest value that k rows reach; the rows beyond it
            for bit in range(31, -1, -1):
                trial, reach = int32(cut + (1 << bit)), int32(0)
                for row in range(start, end):
                    reach = int32(reach + (values[row] >= trial))
                if reach >= k:
                    cut = trial
                else:
                    above = reach
            for row in range(start, end):
                tied = values[row] == cut
                above += tied
                chosen[row] = (values[row] > cut) | (tied & (above <= k))
