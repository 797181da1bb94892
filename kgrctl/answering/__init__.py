"""Ask a trained model questions by name: `kgrctl.load(...)`."""

from .model import Model, load

__all__ = ["Model", "load"]
