"""How a file is to be read, and the table of known layouts. Nothing heavy is imported here."""

from __future__ import annotations

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError
from ..pipeline.options import Config, option, read_toml

ROLES = ("head", "relation", "tail")
COMPRESSIONS = (".gz", ".bz2", ".xz")
ARCHIVES = (".zip", ".tar", ".tgz")
# The format of each suffix. A file with any other suffix is read as text.
FORMATS = {
    **dict.fromkeys(["", ".txt", ".tsv", ".csv", ".tab", ".sif"], "text"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".jsonl", ".ndjson"], "json_lines"),
    ".json": "json",
    **dict.fromkeys([".srj", ".srx"], "sparql"),
    **dict.fromkeys(
        [".nt", ".nq", ".ttl", ".trig", ".n3", ".rdf", ".owl", ".xml", ".jsonld"], "rdf"
    ),
}


@cache
def layouts() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("layouts.toml"))


def uncompressed(path: Path) -> Path:
    """The file's name in lower case, without a compression suffix or a sheet."""
    name = Path(without_sheet(path).name.lower())
    return name.with_suffix("") if name.suffix in COMPRESSIONS else name


def without_sheet(path: Path) -> Path:
    """`book.xlsx#Edges` is one sheet of `book.xlsx`."""
    file = path.with_name(name) if (name := path.name.partition("#")[0]).strip(".") else path
    return file if FORMATS.get(file.suffix.lower()) == "workbook" else path


@dataclass(frozen=True, kw_only=True)
class ReadingConfig(Config):
    columns: str | None = option(
        None,
        "What each column holds, as in head,tail,relation (_ skips one); "
        "or the header's names for the head, relation and tail.",
    )
    header: bool | None = option(
        None, "Whether the first row is a header. Automatic: by its names."
    )
    separator: Literal["tab", "comma", "semicolon", "bar", "space"] | None = option(
        None, "What separates the fields of a text file. Automatic: tab, comma or semicolon."
    )
    encoding: str = option("utf-8", "The encoding of text files, such as utf-16 or cp1252.")
    quotes: bool | None = option(
        None, "Whether quotes enclose cells. Automatic: in TSV, only where a program added them."
    )
    comments: bool | None = option(
        None, "Whether lines that start with # are comments. Automatic: if they are not triples."
    )
    skip_bad_lines: bool = option(False, "Skip and count incomplete rows and broken statements.")
    split_by: str | None = option(
        None, "Hold out the latest triples, by this column of dates: its name, or its number."
    )

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise UserError(f"--encoding: {self.encoding!r} is not a text encoding.") from None
        names = [name for name in self.column_names if name != "_"]
        by_name = len(names) == len(self.column_names) in (2, 3)
        if self.columns and (len(set(names)) < len(names) or not (self.by_position or by_name)):
            raise UserError(
                "--columns takes head, relation and tail in the file's order, or the header's "
                f"three names for them; not {self.columns!r}."
            )

    @property
    def column_names(self) -> list[str]:
        return [name.strip() for name in self.columns.split(",")] if self.columns else []

    @property
    def by_position(self) -> bool:
        """Whether --columns can be read as what each column holds."""
        return {"head", "tail"} <= set(self.column_names)
