"""Options for importing a graph."""

from __future__ import annotations

from dataclasses import dataclass

from kgrctl.config import option
from kgrctl.reading.config import ReadingConfig


@dataclass(frozen=True, kw_only=True)
class PrepConfig(ReadingConfig):
    keep: float = option(1.0, "Keep this share of the training triples.", 1e-9, 1)
    seed: int = option(0, "Seed for --keep and for splitting.", high=2**31 - 1)
    holdout: float = option(0.1, "Share of the triples for each split that must be made.", 0, 0.4)
    labels: str | None = option(
        None, "Files of readable names, separated by commas. Each line holds an id and its name."
    )
