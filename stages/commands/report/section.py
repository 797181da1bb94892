"""What a page is made of."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl


@dataclass
class Section:
    name: str  # its table's file name, and its anchor
    title: str
    note: str
    table: pl.DataFrame | None = None
    shown: pl.DataFrame | None = None  # on the page, if that is less than the table
    images: list[str] = field(default_factory=list)  # SVG
    heat: bool = False  # the numbers shown are shares, to be coloured
    folded: bool = False  # the table is only shown on a click
