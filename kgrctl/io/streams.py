"""The bytes of a file or of an archive's members, with a limit on what decompression gives."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ..errors import UserError

# Graphs compress up to about fiftyfold. Any file may expand by the allowance besides.
EXPANSION, ALLOWANCE = 200, 2**25
MOST_MEMBERS = 10_000
_OPEN: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# zipfile raises RuntimeError for a password, and NotImplementedError for an unknown method.
_BROKEN = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)
_BROKEN_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError)


class Meter:
    """Counts the bytes that come out of one file."""

    def __init__(self, path: Path, slack: int = 1) -> None:
        with readable(path):
            self.path, self.size, self.slack, self.count = path, path.stat().st_size, slack, 0

    def limit(self, consumed: int | None = None) -> int:
        """What may come out of so much of the file, or of all of it."""
        return self.slack * (ALLOWANCE + EXPANSION * (consumed or self.size))

    def add(self, size: int, consumed: int | None = None) -> None:
        self.count += size
        if self.count > self.limit(consumed):
            raise UserError(
                f"{self.path} expands to more than {self.slack * EXPANSION} times its size, which "
                "no real graph does. If it is right, save it as uncompressed text."
            )


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Name the file in whatever opening or decompressing it raises."""
    try:
        yield
    except (*_BROKEN, *_BROKEN_ARCHIVE) as error:
        raise UserError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


class Metered(io.RawIOBase):
    def __init__(self, stream: IO[bytes], file: IO[bytes], meter: Meter) -> None:
        self.stream, self.file, self.meter = stream, file, meter

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with readable(self.meter.path):
            content = self.stream.read(len(buffer))
        self.meter.add(len(content), self.file.tell())
        buffer[: len(content)] = content
        return len(content)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with readable(path):
        file = path.open("rb")
    with file, _OPEN.get(path.suffix.lower(), nullcontext)(file) as stream:
        yield io.BufferedReader(Metered(stream, file, Meter(path)), 2**20)


def unpack(archive: Path, folder: Path, wanted: Callable[[str], bool]) -> dict[str, Path]:
    """Copy the wanted files of a zip or tar archive into `folder`, and return them by name.

    Each goes to a numbered folder under its last name, so no name can lead anywhere else.
    """
    meter, found = Meter(archive), dict[str, Path]()
    with readable(archive):
        for number, (name, size, opened) in enumerate(_members(archive)):
            if number > MOST_MEMBERS:
                raise UserError(f"{archive} holds more than {MOST_MEMBERS:,} files.")
            meter.add(size)
            last = PurePosixPath(name.replace("\\", "/")).name
            if wanted(name) and last.strip("."):
                found[name] = folder / str(number) / last.replace(":", "_")
                found[name].parent.mkdir(parents=True)
                with opened() as stream, found[name].open("wb") as copy:
                    shutil.copyfileobj(stream, copy)  # both libraries stop at the declared size
    for path in found.values():  # a compressed member has no allowance of its own
        if path.suffix.lower() in _OPEN:
            with open_bytes(path) as stream:
                while content := stream.read(2**20):
                    meter.add(len(content))
    return found


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, partial(zipped.open, info)
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if member.isfile():
                    yield member.name, member.size, partial(tarred.extractfile, member)
