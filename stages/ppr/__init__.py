"""Personalised PageRank for every entity, to restrict MoKGR's queries on large graphs."""

from __future__ import annotations

from dataclasses import dataclass

from kgrctl.config import DeviceConfig, option
from kgrctl.stage import Stage


@dataclass(frozen=True, kw_only=True)
class PprConfig(DeviceConfig):
    top: int = option(128, "Entities stored for each subject.", 1, 2**16)
    tolerance: float = option(
        1e-4, "A stored score is at most this times the entity's degree too low.", 1e-9, 0.1
    )
    coverage: float = option(
        0.96, "Share of reachable validation answers that the subgraphs must keep.", high=1
    )


stage = Stage(
    name="ppr",
    help="Compute personalised PageRank, and the size of subgraph that keeps the answers.",
    version=1,
    config=PprConfig,
    run=f"{__name__}.compute:compute",
    kind="ppr",
    default_name="ppr",
    reads_attributes=False,
)
