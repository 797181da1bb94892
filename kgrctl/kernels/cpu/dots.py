"""Dot products of chosen pairs of rows, without gathering the rows."""

from typing import Any

from .launch import kernel
from .simd import total


@kernel
def dots(args: Any, part: int, parts: int) -> None:
    left, right, rows, columns, out, pairs = args[0]
    for k in range(pairs * part // parts, pairs * (part + 1) // parts):
        out[k] = total(left[rows[k]] * right[columns[k]]) if columns[k] >= 0 else 0


@kernel
def dots_back(args: Any, part: int, parts: int) -> None:
    """Each part reads every pair, and adds only to the rows that are its own."""
    left, right, rows, columns, grad, d_left, d_right, pairs = args[0]
    for k in range(pairs):
        i, j = rows[k], columns[k]
        if j >= 0 and i % parts == part:
            d_left[i] += grad[k] * right[j]
        if j >= 0 and j % parts == part:
            d_right[j] += grad[k] * left[i]
