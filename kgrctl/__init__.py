"""kgrctl finds the missing facts of a knowledge graph."""

from typing import TYPE_CHECKING, Any

from .errors import UserError
from .pipeline.runner import Result, run
from .store import Artifact, Workspace

if TYPE_CHECKING:
    from .inference.answering import Model, load

__all__ = ["Artifact", "Model", "Result", "UserError", "Workspace", "load", "run"]


def __getattr__(name: str) -> Any:
    """`load` and `Model` need torch, so they are imported on first use."""
    if name in ("load", "Model"):
        from .inference import answering

        return getattr(answering, name)
    raise AttributeError(name)
