"""Options for importing a graph."""

from __future__ import annotations

from dataclasses import dataclass

from kgrctl.config import option
from kgrctl.errors import UserError
from kgrctl.io.config import ReadingConfig

FILE_OPTIONS = ("nodes", "labels", "negatives")


@dataclass(frozen=True, kw_only=True)
class PrepConfig(ReadingConfig):
    relation: tuple[str, ...] = option(
        (), "The relation of a file of pairs. Repeat it to give each such file its own."
    )
    nodes: tuple[str, ...] = option(
        (), "A table of ids with types, names, descriptions or numbers; or RDF. It may be repeated."
    )
    labels: tuple[str, ...] = option(
        (), "A file with an id and a readable name on each line. Repeat it, or use commas."
    )
    negatives: tuple[str, ...] = option((), "A file of triples that are known to be false.")
    keep: float = option(1.0, "Keep this share of the training triples.", 1e-9, 1)
    seed: int = option(0, "Seed for --keep and for splitting.", high=2**31 - 1)
    holdout: float = option(0.1, "Share of the triples for each split that must be made.", 0, 0.4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(name.strip() for name in self.relation):
            raise UserError("--relation needs a name.")
