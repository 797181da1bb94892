"""Results as plain text. Nothing here is markup, so users' names stay as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

METRICS = ("mrr", "hits1", "hits3", "hits10", "mr")


class Report(NamedTuple):
    """What a command prints: `data` with --json, else `text`."""

    data: Any
    text: str


def plain(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    controls = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
    return re.sub(controls, lambda found: ascii(found[0])[1:-1], text)


def cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{cell(key)}: {cell(item)}" for key, item in value.items()) or "-"
    if isinstance(value, list):
        parts = (f"({cell(item)})" if isinstance(item, list) else cell(item) for item in value)
        return ", ".join(parts) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else plain(str(value))


def table(rows: Iterable[Sequence[Any]]) -> str:
    """Rows in aligned columns."""
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def describe(results: Mapping[str, Any]) -> str:
    """A stage's results: any sets of ranking metrics as one table, then the rest by name."""
    scored = {k: v for k, v in results.items() if isinstance(v, Mapping) and "mrr" in v}
    if "mrr" in results:
        scored = {"model": results, **scored}
    rows: list[tuple[str, Any]] = []
    for key, value in results.items():
        if key in scored or (key in METRICS and "mrr" in results):
            continue
        rows += value.items() if key in ("profile", "protocol") else [(key, value)]
    metrics = [[name, *(found[key] for key in METRICS)] for name, found in scored.items()]
    return "\n\n".join(
        table(part) for part in (metrics and [["", *METRICS], *metrics], rows) if part
    )
