"""Sum a row of weights for each relation in a profile, without listing the profile's entries."""

import math
from typing import Any

import torch
from numba import float32

from kgrctl.kernels.cpu.launch import kernel
from kgrctl.kernels.cpu.simd import zero

from ..spec import log_counts

LOGS = log_counts(torch.arange(1024))  # most counts are small, and a logarithm is dear


@kernel
def sums(args: Any, part: int, parts: int) -> None:
    """With `backward`, `out` holds the sums' gradient, and each part adds to its own weights."""
    ptr, cells, counts, kinds, profiles, profile, table, rows = args[0][:8]
    logs, known, counted, height, weights, out, backward = args[0][8:]
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        p, total = profile[row], zero(out)
        for entry in range(ptr[p], ptr[min(p + 1, profiles)]):
            place, count = cells[entry] + (table[row] - p) * kinds, counts[entry]
            if counted:
                scaled = logs[count] if count < known else float32(math.log1p(count))
            else:
                scaled = float32(count > 0)
            if backward:
                weights[part * height + place] += scaled * out[row]
            else:
                total += scaled * weights[place]
        if not backward:
            out[row] = total
