"""Progress bars on standard error, and a clock that leaves out kernel compilation."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from loguru import logger

if TYPE_CHECKING:
    from rich.console import Console

PATIENCE = 1.0  # seconds; loading a compiled kernel takes less
_compile_seconds = [0.0]


def clock() -> float:
    """Seconds since an arbitrary moment, not counting time spent compiling."""
    return time.perf_counter() - _compile_seconds[0]


@contextmanager
def compiling() -> Iterator[None]:
    """Stop `clock` for the length of the block, and say why the wait is long if it is."""
    start, notice = clock(), threading.Timer(PATIENCE, _announce_compiling)
    notice.start()
    try:
        yield
    finally:
        notice.cancel()
        _compile_seconds[0] = time.perf_counter() - start


@cache
def _announce_compiling() -> None:
    logger.info("Compiling kernels. This happens once for each shape of model")


@cache
def console() -> Console:
    """Standard error. Text is never read as markup."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextmanager
def bar(
    title: str, unit: str = "queries", shown: bool = True
) -> Iterator[Callable[[float, int], None]]:
    """Show a bar in a terminal. Call the result with the fraction and the count done so far."""
    if not (shown and sys.stderr.isatty()) or os.environ.get("LOCAL_RANK", "0") != "0":
        yield lambda fraction, count: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.percentage:3.0f}%  {task.fields[rate]:,.0f} " + f"{unit}/s"),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console(), transient=True) as progress:
        task, start = progress.add_task(title, total=1, rate=0), clock()

        def report(fraction: float, count: int) -> None:
            progress.update(task, completed=fraction, rate=count / max(clock() - start, 1e-9))

        yield report
