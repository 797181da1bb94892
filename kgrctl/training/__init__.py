"""The one training loop, shared by every method, on one process or several."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .loop import fit
    from .task import Task

__all__ = ["Task", "fit"]


def __getattr__(name: str) -> Any:
    """The loop imports ranking, which imports `collectives`, so it is loaded on first use."""
    if name in __all__:
        from . import loop

        return getattr(loop, name)
    raise AttributeError(name)
