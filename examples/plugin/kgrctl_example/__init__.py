"""A stage. Every command imports this module, so it leaves torch to the functions that it names."""

from dataclasses import dataclass

from kgrctl.config import DeviceConfig, option
from kgrctl.stage import Stage


@dataclass(frozen=True, kw_only=True)
class NeighboursConfig(DeviceConfig):
    damping: float = option(0.5, "A shared neighbour counts its degree to the minus this power.")


stage = Stage(
    name="count-neighbours",
    help="Score an entity by the neighbours that it shares with the subject.",
    version=1,
    config=NeighboursConfig,
    run=f"{__name__}.neighbours:build",
    kind="model",
    default_name="neighbours",
    scorer=f"{__name__}.neighbours:Neighbours.load",
    graphs="same relations",
)
