"""The one training loop, shared by every method."""

from .loop import Task, fit

__all__ = ["Task", "fit"]
