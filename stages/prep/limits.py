"""The largest graphs that can be prepared."""

from collections.abc import Iterable
from pathlib import Path

from kgrctl.errors import UserError
from kgrctl.pipeline.machine import free_memory

# The peak memory of preparing, measured on ten million triples.
BYTES_PER_TRIPLE, BYTES_PER_ENTITY, COPIES_OF_NAMES = 80, 200, 4
FILE_TO_MEMORY = 8  # the wordiest formats, such as N-Triples, are so much larger than that


def check_size(files: Iterable[Path]) -> None:
    """Refuse, before even hashing them, files whose graph could not be held in memory."""
    size = sum(file.stat().st_size for file in files)
    if size > 2**30 and size > FILE_TO_MEMORY * (free := free_memory()):
        raise UserError(
            f"The files hold {size / 1e9:.1f} GB, and only {free / 1e9:.1f} GB of memory is free."
        )


def check_memory(path: Path, triples: int, entities: int, name_bytes: int, free: float) -> None:
    needed = triples * BYTES_PER_TRIPLE + entities * BYTES_PER_ENTITY + name_bytes * COPIES_OF_NAMES
    if needed > free:
        raise UserError(
            f"{path}: the first {triples:,} triples would already take the {free / 1e9:.1f} GB "
            "of memory that is free."
        )


def check_limits(entities: int, relations: int) -> None:
    """Ids are 32-bit, and a directed triple is packed into 63 bits."""
    if entities >= 2**31 or entities**2 * (2 * relations + 2) >= 2**63:
        raise UserError(
            f"{entities:,} entities and {relations:,} relations are past the limit: "
            "entities x entities x (2 x relations + 2) must be below 2**63."
        )
