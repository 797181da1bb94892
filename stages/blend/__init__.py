"""Combine trained models into one."""

from __future__ import annotations

from dataclasses import dataclass

from kgrctl.config import FALLBACK, DeviceConfig, option
from kgrctl.stage import Input, Stage


@dataclass(frozen=True, kw_only=True)
class BlendConfig(DeviceConfig):
    per_relation: bool | None = option(
        None, "Give each relation weights of its own. Automatic: if cross-validation favours it."
    )
    sample: int = option(20_000, "Directed validation triples to fit on, at most.", 2)
    fallback: bool = option(True, FALLBACK)


stage = Stage(
    name="blend",
    help="Combine trained models, with weights fitted on validation data.",
    version=3,
    config=BlendConfig,
    run=f"{__name__}.fitting:blend",
    kind="model",
    default_name="blend",
    reads_attributes=False,
    inputs=(Input("model", "Two or more models: repeat the flag, or use commas.", many=True),),
    scorer=f"{__name__}.scorer:load",
    path_notes={"part": str},
)
