"""Import a graph: a registered dataset, a folder of splits, or files of edges."""

from kgrctl.stage import Stage

from .config import PrepConfig
from .sources import locate

stage = Stage(
    name="prep",
    help="Prepare a registered dataset, a folder of splits or files of edges.",
    version=2,
    config=PrepConfig,
    run=f"{__name__}.build:prepare",
    kind="dataset",
    locate=locate,
)
