"""kgrctl finds the missing facts of a knowledge graph."""

from .errors import UserError
from .runner import Result, run
from .store import Artifact, Workspace

__all__ = ["Artifact", "Result", "UserError", "Workspace", "run"]
