"""The precision and the block shapes that Triton kernels are launched with."""

import triton
from torch import Tensor


def halved(tensor: Tensor) -> Tensor:
    """The interpreter, which runs on the CPU, has no bfloat16."""
    return tensor.bfloat16() if tensor.is_cuda else tensor


def block_shape(shape: tuple[int, int], wide: int) -> tuple[int, int]:
    """Wider rows get more warps, or they would spill out of registers."""
    rows, warps = shape
    return rows, min(8, warps * max(1, wide // 64))


def block_width(width: int) -> int:
    """The block width that `tl.dot` accepts."""
    return max(16, triton.next_power_of_2(width))


def widths(states: Tensor, keys: Tensor) -> dict[str, int]:
    narrow, wide = keys.shape[1], states.shape[1]
    return {
        "A": narrow,
        "NARROW": triton.next_power_of_2(narrow),
        "D": wide,
        "WIDE": block_width(wide),
    }
