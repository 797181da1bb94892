"""How a file is to be read. Nothing heavy is imported here."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..config import Config, option
from ..errors import UserError

ROLES = ("head", "relation", "tail")
COMPRESSIONS = (".gz", ".bz2", ".xz")


def uncompressed(path: Path) -> Path:
    """The file's name in lower case, without a compression suffix."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in COMPRESSIONS else name


@dataclass(frozen=True, kw_only=True)
class ReadingConfig(Config):
    split_by: str | None = option(None, "Split by this column of dates: the latest are held out.")
    columns: str | None = option(
        None,
        "The order of the columns, as in head,tail,relation (_ skips one); "
        "or the header's names for the head, relation and tail.",
    )
    header: bool | None = option(
        None, "Whether the first row is a header. Automatic: by its names."
    )
    separator: Literal["tab", "comma", "semicolon", "bar", "space"] | None = option(
        None, "What separates the fields of a text file. Automatic: tab, comma or semicolon."
    )
    encoding: str = option("utf-8", "The encoding of text files, such as utf-16 or cp1252.")

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"--encoding: there is no encoding called {self.encoding!r}.") from None
        if self.columns and not self.order and len(set(self.column_names)) != 3:
            raise UserError(
                "--columns takes head, relation and tail in the file's order, or the header's "
                f"three names for them; not {self.columns!r}."
            )

    @property
    def column_names(self) -> list[str]:
        return [name.strip() for name in self.columns.split(",")] if self.columns else []

    @property
    def order(self) -> list[int] | None:
        """The positions of head, relation and tail, if --columns gives them."""
        names = self.column_names
        given = sorted(name for name in names if name != "_") == sorted(ROLES)
        return [names.index(role) for role in ROLES] if given else None
