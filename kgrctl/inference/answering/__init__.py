"""Ask a trained model questions by name: `kgrctl.load(...)`."""

from .loading import load
from .model import Model

__all__ = ["Model", "load"]
