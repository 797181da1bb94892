"""Each query's best rows, by bisecting for the value at the cut."""

import triton
import triton.language as tl

SCAN = tl.constexpr(1024)


@triton.jit(do_not_specialize=["rows", "k"])
def select(ptr, values, rows, k, chosen):
    base = tl.program_id(1).to(tl.int64) * rows
    start, end = base + tl.load(ptr + tl.program_id(0)), base + tl.load(ptr + tl.program_id(0) + 1)
    # The largest value that k rows reach, and the number of rows beyond it.
    cut, step, above = tl.full([], -(2**31), tl.int64), tl.full([], 2**31, tl.int64), 0
    while (step > 0) & (start < end):
        reach = 0
        for block in range(start, end, SCAN):
            row = tl.arange(0, SCAN).to(tl.int64) + block
            reach += tl.sum((tl.load(values + row, row < end, -(2**31)) >= cut + step).to(tl.int32))
        cut, above = tl.where(reach >= k, cut + step, cut), tl.where(reach >= k, above, reach)
        step //= 2
    for block in range(start, end, SCAN):
        row = tl.arange(0, SCAN).to(tl.int64) + block
        value = tl.load(values + row, row < end, 0)
        tied = ((value == cut) & (row < end)).to(tl.int32)
        fits = (tied > 0) & (above + tl.cumsum(tied, 0) <= k)
        tl.store(chosen + row, ((value > cut) | fits).to(tl.int8), row < end)
        above += tl.sum(tied)
