"""Size the subgraphs to which the MoKGR paper restricts its queries on large graphs."""

from __future__ import annotations

from dataclasses import dataclass

from kgrctl.config import DeviceConfig, option
from kgrctl.stage import Stage


@dataclass(frozen=True, kw_only=True)
class PprConfig(DeviceConfig):
    top: int = option(4096, "The most entities in a subject's subgraph.", 1, 2**30)
    tolerance: float = option(
        1e-4, "A round of PageRank follows every edge that carries so much mass.", 1e-9, 0.1
    )
    coverage: float = option(
        0.96, "Share of the validation answers within --top that the subgraphs must keep.", high=1
    )


stage = Stage(
    name="ppr",
    help="Find the size of personalised PageRank subgraph that keeps the answers.",
    version=2,
    config=PprConfig,
    run=f"{__name__}.compute:compute",
    kind="ppr",
    default_name="ppr",
    reads_attributes=False,
)
