"""Each query's best rows, by bisecting for the value at the cut."""

from typing import Any

from numba import int32

from .launch import kernel, owns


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
