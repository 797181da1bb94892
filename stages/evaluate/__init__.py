"""Rank a split with any model, by the one protocol."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kgrctl.config import Config, DeviceConfig, option
from kgrctl.errors import UserError
from kgrctl.stage import Input, Stage


@dataclass(frozen=True, kw_only=True)
class EvalConfig(DeviceConfig):
    split: Literal["test", "valid"] = option("test", "The triples to rank.")
    batch_size: int | None = option(None, "Queries scored at once. It changes no rank.", 1)
    sample: int | None = option(None, "Rank only so many triples, drawn once at random.", 1)
    filter_test: bool = option(
        True, "Filter test answers too. Turn it off to choose settings on --split valid."
    )
    typed: bool = option(False, "Rank among the entities whose types the relation takes.")

    def __post_init__(self) -> None:
        if self.split == "test" and not self.filter_test:
            raise UserError("--no-filter-test applies only to --split valid.")


stage = Stage(
    name="eval",
    help="Rank held-out triples with a model: filtered, in both directions.",
    version=3,
    config=EvalConfig,
    run=f"{__name__}.evaluate:evaluate",
    kind="evaluation",
    default_name="{model}.{split}{typed}",
    inputs=(
        Input(
            "model",
            "A model's name, its id, or DATASET/NAME. Several, such as seeds, are averaged.",
            portable=True,
            many=True,
        ),
        Input(
            "against",
            "One or more models to compare with, by a paired confidence interval.",
            portable=True,
            many=True,
            optional=True,
        ),
    ),
    summary=Stage(
        name="eval-summary",
        help="",
        version=1,
        config=Config,
        run=f"{__name__}.summary:summarise",
        kind="evaluation",
        reads_attributes=False,
    ),
    parallel=True,
    reads_attributes=lambda config: config.typed,
    updates_data=False,
)
