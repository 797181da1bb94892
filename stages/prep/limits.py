"""The largest graphs that can be prepared."""

from collections.abc import Iterable
from pathlib import Path

from kgrctl.errors import UserError

MEMORY_PER_BYTE = 8  # reading needs at least this many times the files' size


def check_size(files: Iterable[Path]) -> None:
    """Refuse, before reading them, files that could not be held in memory."""
    size = sum(file.stat().st_size for file in files)
    if size > 2**27:
        import psutil

        if size * MEMORY_PER_BYTE > (total := psutil.virtual_memory().total):
            raise UserError(
                f"The files hold {size / 1e9:.1f} GB. Reading them takes {MEMORY_PER_BYTE} times "
                f"that in memory, and this machine has {total / 1e9:.0f} GB."
            )


def check_limits(entities: int, relations: int) -> None:
    """Ids are 32-bit, and a directed triple is packed into 63 bits."""
    if entities >= 2**31 or entities**2 * (2 * relations + 2) >= 2**63:
        raise UserError(
            f"{entities:,} entities and {relations:,} relations are past the limit: "
            "entities x entities x (2 x relations + 2) must be below 2**63."
        )
