"""Results as plain text. Nothing here is markup, so users' names stay as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

METRICS = ("mrr", "hits1", "hits3", "hits10", "mr")
LISTED = 12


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
    if "baselines" in results:  # counting is among them
        own = {k: v for k, v in results.items() if k not in ("baseline", "baselines")}
        results = own | results["baselines"]
    scored = {k: v for k, v in results.items() if isinstance(v, Mapping) and "mrr" in v}
    if "mrr" in results:
        scored = {"model": results, **scored}
    rows: list[tuple[str, Any]] = []
    for key, value in results.items():
        if key in scored or key == "read_as" or (key in METRICS and "mrr" in results):
            continue
        if key in ("profile", "protocol", "attributes") and isinstance(value, Mapping):
            rows += [(k, _few(v)) for k, v in value.items() if v or key != "attributes"]
        else:
            rows.append((key, _few(value)))
    metrics = [[name, *(found[key] for key in METRICS)] for name, found in scored.items()]
    parts = _reading(results.get("read_as")), metrics and [["", *METRICS], *metrics], rows
    return "\n\n".join(table(part) for part in parts if part)


def _reading(read_as: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    """How `prep` read its input."""
    rows: list[tuple[str, Any]] = []
    for file in read_as["files"] if read_as else ():
        rows.append((file["part"], f"{file['file']}, read as {file['layout']}"))
        details = (key for key in file if key not in ("part", "file", "layout") and file[key])
        rows += [(f"  {key}", _few(file[key])) for key in details]
    if read_as:
        rows += [("unused files", _few(read_as["unused"]))] * bool(read_as["unused"])
        rows.append(("a triple", "  ->  ".join(read_as["sample"])))
    return rows


def _few(value: Any) -> Any:
    """A long list or mapping, cut short. The JSON has all of it."""
    if not isinstance(value, list | dict) or len(value) <= LISTED:
        return value
    first = dict(list(value.items())[:LISTED]) if isinstance(value, dict) else value[:LISTED]
    return f"{cell(first)} and {len(value) - LISTED:,} more"
