"""Embed what a graph's nodes are called, and link those that are alike."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from kgrctl.config import DeviceConfig, option
from kgrctl.stage import Stage

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True, kw_only=True)
class TextConfig(DeviceConfig):
    encoder: str = option(
        ENCODER,
        "A sentence-transformers model: a folder, or a name on the hub, which is downloaded. For "
        "other languages than English, try "
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2.",
    )
    vectors: str | None = option(
        None,
        "Instead, a Parquet file of your own vectors: a column id, and one of lists of numbers.",
    )


def _files(config: TextConfig) -> list[Path]:
    if config.vectors:
        return [Path(config.vectors)]
    return sorted(
        x for x in Path(config.encoder).glob("**/*") if x.is_file() and ".git" not in x.parts
    )


stage = Stage(
    name="embed-text",
    help="Embed the nodes' names and descriptions, for the training stages' --text.",
    version=1,
    config=TextConfig,
    run=f"{__name__}.embedding:embed",
    kind="text",
    default_name="text",
    files=_files,
)
