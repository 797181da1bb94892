"""For plug-ins: a prepared dataset as tensors."""

from .graph.dataset import Dataset

__all__ = ["Dataset"]
