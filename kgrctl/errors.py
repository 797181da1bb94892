"""Errors that are shown as a short message rather than a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can put right. The command line prints it and exits with 2."""


class NotFinite(UserError):
    """A loss or a score is NaN or infinite."""

    def __init__(self) -> None:
        super().__init__("The model gave a score that is NaN or infinite.")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names closest to a mistyped one, or a few of them."""
    names = list(known)
    if close := get_close_matches(name, names):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    if not names:
        return "There are none yet."
    return f"Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


class UnknownSource(UserError):
    def __init__(self, text: str, known: Iterable[str]) -> None:
        self.known = list(dict.fromkeys(known))
        super().__init__(f"{text!r} is neither a dataset nor a path. {suggest(text, self.known)}")


class TooLarge(UserError):
    """A batch does not fit in memory. It reaches the user only if one query alone does not."""

    def __init__(self) -> None:
        super().__init__("Out of memory. Lower --width or the budgets, or raise --max-memory.")


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn a refused allocation into a message. torch raises a plain RuntimeError for one."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        signs = ("allocate memory", "not enough memory", "out of memory", "size calculation")
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise UserError(
            "Out of memory. Lower the sizes that you gave, such as --width or --batch-size."
        ) from None
