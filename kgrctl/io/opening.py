"""Open any file as a table.

Text is read here. Every other format is parsed by a library's native code, which a damaged or
hostile file can crash or send after all memory. So a watched child process converts those to
batches of text cells (see `formats`), and its failure is an ordinary error.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from ..errors import UserError, suggest
from ..pipeline.machine import free_memory
from .config import FORMATS, ReadingConfig, uncompressed, without_sheet
from .streams import Meter
from .table import TOP, Row, Table
from .text import TextTable

PARSER_MEMORY = 2**30  # and as much more as the file may expand to


class ConvertedTable(Table):
    def __init__(self, path: Path, folder: Path, about: dict[str, Any]) -> None:
        self.path, self.sheet = path, about["sheet"]
        self.files = [folder / name for name in about["batches"]]
        self.names, self.unit, self.skipped = about["names"], about["unit"], about["skipped"]
        self.statements = about["statements"]
        self.unusable = {int(place): what for place, what in about["unusable"].items()}

    def batches(self, places: Sequence[int]) -> Iterator[pl.DataFrame]:
        for file in self.files:
            stored, wanted = pl.read_ipc_schema(file), list(map(str, places))
            rows = pl.read_ipc(
                file.read_bytes(), columns=["line", "width", *stored.keys() & wanted]
            )
            absent = {name: pl.lit(None, pl.String) for name in wanted if name not in stored}
            yield rows.with_columns(**absent).select("line", "width", *wanted)

    def first_rows(self) -> Iterator[Row]:
        for file in self.files:
            for row in pl.read_ipc(file.read_bytes()).head(TOP).iter_rows(named=True):
                yield Row(row["line"], [row.get(str(i)) or "" for i in range(row["width"])])


@contextmanager
def open_table(
    path: Path,
    config: ReadingConfig,
    fits: Callable[[Table], bool] = lambda table: True,
    *,
    verbatim: bool = False,
) -> Iterator[Table]:
    """Of a workbook's sheets, the one that the path names, or the only one that `fits`."""
    kind = FORMATS.get(uncompressed(path).suffix, "text")
    if kind == "text":
        text = TextTable(path, config, verbatim)
        if not re.fullmatch(r"\?\w+(\t\?\w+)+\s*", "".join(text.opening[:1])):
            yield text
            return
        kind = "sparql"
    with TemporaryDirectory(prefix="kgrctl-") as folder:
        file = without_sheet(path)
        tables = [
            ConvertedTable(path, Path(folder), x) for x in _convert(file, kind, config, folder)
        ]
        sheets = {table.sheet: table for table in tables}
        if file != path:
            if (sheet := path.name.partition("#")[2]) not in sheets:
                raise UserError(f"{file} has no sheet {sheet!r}. {suggest(sheet, sheets)}")
            tables = [sheets[sheet]]
        elif len(tables) > 1:
            filled = [table for table in tables if table.files] or tables[:1]
            if len(tables := filled if len(filled) == 1 else list(filter(fits, filled))) != 1:
                names = ", ".join(table.sheet for table in filled)
                raise UserError(
                    f"{path} has the sheets {names}. Name one, as in '{path}#{filled[0].sheet}'."
                )
            tables[0].path = path.with_name(f"{path.name}#{tables[0].sheet.replace('/', '-')}")
        yield tables[0]


def _convert(path: Path, kind: str, config: ReadingConfig, folder: str) -> list[dict[str, Any]]:
    import psutil

    limit = min(PARSER_MEMORY + Meter(path).limit(), 0.9 * free_memory())
    order = json.dumps([kind, str(path), config.encoding, config.skip_bad_lines, folder])
    # -P keeps a script in the user's folder from being imported in place of a library.
    line = [sys.executable, "-P", "-m", f"{__package__}.formats", order]
    child = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while child.poll() is None:
            with suppress(psutil.Error):
                if child.memory_info().rss > limit:
                    raise UserError(f"Cannot read {path}: it needs more than {limit / 1e9:.1f} GB.")
                child.wait(0.01)
    finally:
        with suppress(psutil.Error):
            child.kill()
            child.wait()
    try:
        outcome = json.loads(Path(folder, "outcome.json").read_bytes())
    except (OSError, ValueError):
        problem = "its parser crashed. Is it damaged, vast, or nested thousands of levels deep?"
        raise UserError(f"Cannot read {path}: {problem}") from None
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["tables"]
