"""The one training loop, shared by every method."""

from .loop import fit
from .task import Task

__all__ = ["Task", "fit"]
