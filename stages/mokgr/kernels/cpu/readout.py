"""Kernels that read a query's rows: projections and pooling."""

import math
from typing import Any

from kgrctl.kernels.cpu.launch import kernel, owns
from kgrctl.kernels.cpu.simd import total, zero

from ..spec import EPSILON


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
