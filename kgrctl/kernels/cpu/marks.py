"""Tables with a cell for each entity, which kernels borrow blank and leave blank.

They are made once, so a call pays only for the cells that it touches.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_BLANK: dict[tuple[torch.dtype, int], Tensor] = {}


@contextmanager
def borrowed(size: int, kind: torch.dtype, blank: int) -> Iterator[Tensor]:
    """A table that an error may have left dirty is not taken back."""
    table = _BLANK.pop((kind, blank), None)
    if table is None or len(table) < size:
        table = torch.full((size,), blank, dtype=kind)
    yield table
    _BLANK[kind, blank] = table
