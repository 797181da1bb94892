"""Numbers and dates, from text."""

from __future__ import annotations

import polars as pl

from .table import folded

_ISO = (
    r"^\+?(-?\d{4})[-/](\d\d)(?:[-/](\d\d))?"
    r"(?:[T ](\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?$"
)
_MONTH_NAMES = ("%d %B %Y", "%B %d %Y", "%d-%B-%Y")
# Each way of writing numbers: what a number then looks like, its digit groups' mark and its point.
_NOTATIONS = (
    (r"^[+-]?((\d+|\d{1,3}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$", ",", "."),
    (r"^[+-]?((\d+|\d{1,3}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$", ".", ","),
)


def seconds(text: pl.Series) -> pl.Series:
    """ISO times, or dates with a month's name, as seconds since 1970 in UTC; otherwise null."""
    distinct = text.drop_nulls().unique()
    written = distinct.str.replace_all(",", "")
    spelt = (written.str.to_date(form, strict=False).cast(pl.String) for form in _MONTH_NAMES)
    parts = (
        pl.select(pl.coalesce(*spelt, distinct))
        .to_series()
        .str.extract_groups(_ISO)
        .struct.unnest()
    )
    year, month, day, *rest = map(pl.col, parts.columns)
    hour, minute, second, hours_east, minutes_east = (
        x.cast(pl.Float64, strict=False).fill_null(0) for x in rest
    )
    date = pl.concat_str(year, month, day.fill_null("01"), separator="-")
    days = date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
    west = rest[3].str.starts_with("-").fill_null(False)
    minutes = 60 * (hour - hours_east) + minute - minutes_east * (1 - 2 * west)
    found = parts.select(86400 * days + 60 * minutes + second).to_series()
    return text.replace_strict(distinct, found, default=None, return_dtype=pl.Float64)


def plain_numbers(text: pl.Series) -> pl.Series:
    """Numbers as programs write them; null where the text is anything else."""
    numbers = text.cast(pl.Float64, strict=False)
    return pl.select(pl.when(numbers.is_finite()).then(numbers)).to_series()


def written_numbers(text: pl.Series) -> list[pl.Series]:
    """Every different way to read a whole column as numbers, with points or commas as decimals."""
    if (plain := plain_numbers(text)).null_count() == text.null_count():
        return [plain]
    text = folded(text).str.replace_all(r"(\d)[ '](\d{3})", "$1$2")
    found: list[pl.Series] = []
    for pattern, group, point in _NOTATIONS:
        if text.str.contains(pattern).all():
            digits = text.str.replace_all(group, "", literal=True)
            numbers = plain_numbers(digits.str.replace(point, ".", literal=True))
            found += [numbers] * (not any(numbers.equals(other) for other in found))
    return found
