"""Options for importing a graph."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from typing import Literal

from kgrctl.config import Config, option
from kgrctl.errors import UserError

ROLES = ("head", "relation", "tail")


@dataclass(frozen=True, kw_only=True)
class PrepConfig(Config):
    keep: float = option(1.0, "Keep this share of the training triples.", 1e-9, 1)
    seed: int = option(0, "Seed for --keep and for splitting.", high=2**31 - 1)
    holdout: float = option(0.1, "Share of the triples for each split that must be made.", 0, 0.4)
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
    labels: str | None = option(
        None, "Files of readable names, separated by commas. Each line holds an id and its name."
    )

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
