"""Delimited text, read a block at a time."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import polars as pl

from ..errors import UserError
from .config import ReadingConfig, uncompressed
from .streams import Meter, open_bytes
from .table import LONGEST_LINE, MOST_COLUMNS, Row, Table, canonical, trimmed

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}
BLOCK, FIRST_BLOCK = 2**22, 2**16  # characters
_JOIN = "\0"  # between the cells of a row that had quotes; text never holds it
# Spreadsheets and pandas quote a TSV cell only if it holds a quote, a separator or a line break.
# A cell with both a tab and a line break would be two ordinary rows with stray quotes.
_NEEDED_QUOTES = re.compile(
    r"""
    "(?<![^\t\n]")
    (?=[^"]*?(?:""|[,;\t\n]))
    ((?:[^"\t]++|"")*+|(?:[^"\n]++|"")*+)
    "(?![^\t\n])
    """,
    re.VERBOSE,
)
_QUOTED = re.compile(r'\s*"(?:[^"\\]|\\.|"")*+"\s*')


def text_blocks(path: Path, encoding: str, size: int = BLOCK) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first. Every line ends in a line feed."""
    advice = "Save it as UTF-8 text, or name its encoding: --encoding utf-16, or cp1252."
    with open_bytes(path) as stream:
        text, line = io.TextIOWrapper(stream, encoding, "surrogateescape"), 1
        while True:
            block = ""
            try:
                block = text.read(size)
                block += (rest := text.readline(LONGEST_LINE))
                if not block.isascii():
                    block.encode()  # this finds the bytes that could not be decoded
            except UnicodeError as error:
                line += block.count("\n", 0, getattr(error, "start", 0))
                raise UserError(f"{path}, line {line}: not valid {encoding}. {advice}") from None
            if "\0" in block:
                raise UserError(f"{path} holds NUL characters, so it is not {encoding}. {advice}")
            if len(rest) == LONGEST_LINE:
                line += block.count("\n", 0, -1)
                raise UserError(f"{path}, line {line}: longer than {LONGEST_LINE:,} characters.")
            if not block:
                return
            yield line, block if block.endswith("\n") else block + "\n"
            line += block.count("\n")


class TextTable(Table):
    unit = "line"
    separator: str

    def __init__(self, path: Path, config: ReadingConfig, verbatim: bool = False) -> None:
        """Unless `verbatim`, spellings that look the same become the same: see `canonical`."""
        self.path, self.config, self.verbatim, self.unusable = path, config, verbatim, {}
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        with closing(self._blocks(FIRST_BLOCK)) as blocks:
            found = (x for _, block in blocks for x in block.split("\n") if x.strip())
            self.opening = [line[:FIRST_BLOCK] for line in islice(found, 50)]
        lines = [line for line in self.opening if not line.startswith("#")] or self.opening
        self.separator = config.separator or _separator(path, lines)
        # True: as in CSV. False: a quote is a character. None: only needed quotes are removed.
        self.quotes = config.quotes
        if self.quotes is None and (self.separator != "tab" or _quotes_a_column(lines)):
            self.quotes = True
        # R writes a quote within a quoted cell as \" rather than as "".
        self.escaped = self.separator == "tab" and any(
            re.search(r'(^|\t)"[^"\t]*\\"[^"\t]*(\\"[^"\t]*)*"(\t|$)', line) for line in lines
        )

    def batches(self, places: Sequence[int]) -> Iterator[pl.DataFrame]:
        cells, meter = pl.col("cells").list, Meter(self.path, slack=4)
        wanted = [trimmed(cells.get(i, null_on_oob=True)).alias(str(i)) for i in places]
        for rows in self._rows(BLOCK):
            meter.add(len(rows) * len(places))
            for part in rows.iter_slices(max(1, BLOCK // len(places))):
                yield part.select("line", "width", *wanted)

    def first_rows(self) -> Iterator[Row]:
        for rows in self._rows(FIRST_BLOCK):
            for line, cells in rows.select("line", "cells").iter_rows():
                yield Row(line, [cell.strip() for cell in cells])

    def _blocks(self, size: int) -> Generator[tuple[int, str], None, None]:
        for line, block in text_blocks(self.path, self.config.encoding, size):
            block = block.replace("\ufeff", "") if self.verbatim else canonical(block)
            yield line, re.sub(r"(?m)^#.*", "", block) if self.config.comments else block

    def _rows(self, size: int) -> Iterator[pl.DataFrame]:
        blocks, mark = self._blocks(size), SEPARATORS[self.separator]
        for first, block in blocks:
            row, between = pl.col("row"), mark
            if self.quotes and '"' in block and _needs_no_quotes(block, mark):
                block = block.replace('"', "")
            if self.quotes is False or '"' not in block:
                rows = pl.Series("row", [block]).str.split("\n")[0]
                lines = pl.int_range(first, first + pl.len())
                row = row.str.strip_chars().str.replace_all(" +", " ") if mark == " " else row
            else:
                parse = self._parse_csv if self.quotes else self._parse_tsv
                rows, between = parse(first, block, blocks), _JOIN
                spans = row.str.count_matches("\n", literal=True).cast(pl.Int64) + 1
                lines = spans.cum_sum() - spans + first
            table = rows.to_frame("row").select(
                line=lines, row=row.str.strip_chars_end(between + " \t")
            )
            table = table.filter(pl.col("row") != "").select(
                "line", cells=pl.col("row").str.split(between)
            )
            table = table.with_columns(width=pl.col("cells").list.len().cast(pl.Int64))
            for line, width in table.filter(pl.col("width") > MOST_COLUMNS)["line", "width"].rows():
                raise self.error(line, f"{width:,} fields, and the limit is {MOST_COLUMNS:,}.")
            yield table

    def _parse_csv(self, first: int, block: str, later: Iterator[tuple[int, str]]) -> pl.Series:
        """The block's rows. If its last one is still within quotes, the next block is read too."""
        total = block.count("\n")

        def further() -> Iterator[str]:
            nonlocal total
            for _, more in later:
                total += more.count("\n")
                yield from io.StringIO(more)

        reader = csv.reader(
            chain(io.StringIO(block), further()),
            delimiter=SEPARATORS[self.separator],
            escapechar="\\" if self.escaped else None,
            skipinitialspace=True,
            strict=True,
        )
        rows, done = [], 0
        try:
            for cells in reader:
                rows.append(_JOIN.join(cells))
                if (done := reader.line_num) == total:
                    break
        except csv.Error as error:
            advice = "If quotes are part of the names, give --no-quotes."
            raise self.error(first + done, f"a quote is misplaced ({error}). {advice}") from None
        return pl.Series(rows, dtype=pl.String)

    def _parse_tsv(self, _: int, block: str, later: Iterator[tuple[int, str]]) -> pl.Series:
        """The block's rows. A cell's quotes go if a program would have had to add them."""
        while len(block) < 2 * LONGEST_LINE and _is_open(block) and (more := next(later, None)):
            block += more[1]
        escapes = {ord("\n"): f"{_JOIN}n", ord("\t"): f"{_JOIN}t"}
        block = _NEEDED_QUOTES.sub(lambda x: x[1].replace('""', '"').translate(escapes), block)
        rows = pl.Series([block]).str.split("\n")[0]
        return rows.str.replace_many(["\t", *escapes.values()], [_JOIN, "\n", "\t"])


def _needs_no_quotes(block: str, mark: str) -> bool:
    """Whether quotes stand only around plain cells. Such a block is split far faster without."""
    plain = rf'[^"{mark}\\\n]*'
    return (
        mark != " " and pl.Series([block]).str.contains(rf'^(("{plain}"|{plain})[{mark}\n])*$')[0]
    )


def _is_open(block: str) -> bool:
    """Whether a block of TSV may end within a quoted cell."""
    return bool(re.search(r'(?<![^\t\n])"(?:[^"]++|"")*+$', block[block.rfind("\t") + 1 :]))


def _separator(path: Path, lines: list[str]) -> str:
    """The separator that gives three fields, or else two, on most lines. Tab wins a draw."""
    votes = {}
    for name in ("comma", "semicolon"):
        widths = [len(next(csv.reader([line], delimiter=SEPARATORS[name]))) for line in lines]
        votes[name] = sum(width >= 3 for width in widths), sum(width >= 2 for width in widths)
    best, tabbed = max(votes, key=votes.__getitem__), sum("\t" in line for line in lines)
    if tabbed and tabbed >= (votes[best][0] or votes[best][1]):
        return "tab"
    if 2 * votes[best][1] < len(lines) or not lines:
        if all(re.fullmatch(r"[\d ]+", line) for line in lines):
            return "space"
        return "comma" if uncompressed(path).suffix == ".csv" else "tab"
    if votes["comma"] == votes["semicolon"]:
        raise UserError(f"{path} could be separated by commas or semicolons. Give --separator.")
    return best


def _quotes_a_column(lines: list[str]) -> bool:
    """Whether a TSV file's writer quotes text as a rule, as R does."""
    rows = [[bool(_QUOTED.fullmatch(cell)) for cell in line.split("\t")] for line in lines]
    if any(len(row) > 1 and all(row) for row in rows[:1]):
        return True
    below = [row for row in rows[1:] if len(row) > 1]
    return len(below) > 1 and any(map(all, zip(*below, strict=False)))
