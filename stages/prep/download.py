"""Fetch a registered dataset's files, from their URLs or from a mirror of the published ones."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loguru import logger

from kgrctl.errors import UserError
from kgrctl.io.streams import unpack
from kgrctl.pipeline.progress import bar
from kgrctl.stage import Values
from kgrctl.store import file_digest
from kgrctl.store.scratch import delete
from kgrctl.store.workspace import replace_file

from .folders import Files
from .registry import READING, entry_of, published

if TYPE_CHECKING:
    from .gather import Piece

PAUSES = (0.5, 1, 2, 4)  # seconds before each further try, unless the server asks for more
LONGEST_PAUSE = TIMEOUT = 60
PASSING = (408, 429, 500, 502, 503, 504)


class _MayPass(UserError):
    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


def fetch(dataset: str, folder: Path, kept: Path) -> tuple[Files, dict[Path, str]]:
    """The verified files of each split, and where each came from.

    Downloads go to `kept`. If the network fails, the finished ones stay there for the next run.
    """
    entry, sources = entry_of(dataset), dict[Path, str]()
    files = Files({}, reading={key: entry[key] for key in READING if key in entry})
    kept.mkdir(exist_ok=True)
    try:
        for file in entry["files"]:
            _obtain(location(dataset, file), kept / file["name"], file.get("sha256"))
    except UserError as error:
        if not isinstance(error, _MayPass) or not any(kept.iterdir()):
            delete(kept)
        raise
    downloads = kept.rename(folder / "downloads")
    for number, file in enumerate(entry["files"]):
        url, path = location(dataset, file), downloads / file["name"]
        members = file.get("members", {})
        found = (
            unpack(path, folder / str(number), set(members.values()).__contains__)
            if members
            else {}
        )
        for split, member in members.items() or [(file["split"], None)]:
            if member and member not in found:
                raise UserError(f"{url} does not hold the file {member!r}.")
            files.parts.setdefault(split, []).append(found[member] if member else path)
            sources[files.parts[split][-1]] = f"{url}/{member}" if member else url
    return files, sources


def location(dataset: str, file: dict[str, Any]) -> str:
    mirror = dataset in published() and os.environ.get("KGRCTL_MIRROR")
    return f"{mirror.rstrip('/')}/{dataset}/{file['name']}" if mirror else file["url"]


def check_lines(dataset: str, pieces: list[Piece]) -> None:
    entry = entry_of(dataset)
    for split, expected in entry.get("lines", {}).items():
        if (found := sum(len(x.triples) for x in pieces if x.part == split)) != expected:
            files = [f for f in entry["files"] if split in f.get("members", [f.get("split")])]
            urls = " and ".join(location(dataset, file) for file in files)
            raise UserError(f"{urls}: {found:,} lines, but {expected:,} were expected.")


def check_counts(dataset: str, counts: Values) -> None:
    entry = entry_of(dataset)
    for what in ("entities", "relations"):
        if counts[what] != entry.get(what, counts[what]):
            urls = ", ".join(location(dataset, file) for file in entry["files"])
            raise UserError(f"{urls}: {counts[what]:,} {what}, but {entry[what]:,} were expected.")


def _obtain(url: str, target: Path, sha256: str | None) -> None:
    if not url.startswith(("http://", "https://")):
        try:
            shutil.copyfile(Path(url.removeprefix("file://")).expanduser(), target)
        except OSError as error:
            raise UserError(f"Cannot fetch {url}: {error.strerror}.") from None
    for pause in (*PAUSES, None) if not target.exists() else ():
        try:
            replace_file(target, lambda partial: _download(url, partial, target.name))
            break
        except _MayPass as error:
            if pause is None:
                raise
            logger.info("{} Trying again in {:g} s", error, pause := max(pause, error.pause))
            time.sleep(pause)
    if sha256 and (found := file_digest(target)) != sha256:
        raise UserError(f"{url} has sha256 {found}, but {sha256} was expected.")


def _download(url: str, path: Path, name: str) -> None:
    import requests
    from urllib3.exceptions import HTTPError

    logger.info("Downloading {}", url)
    try:
        headers = {"Accept-Encoding": "identity"}
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            problem = f"Cannot fetch {url}: HTTP {response.status_code}."
            if response.status_code in PASSING:
                asked = response.headers.get("Retry-After", "")
                raise _MayPass(problem, min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else 0)
            if not response.ok:
                raise UserError(problem)
            # Some servers call a .gz file's own compression the encoding of its transfer.
            decode, length = not name.lower().endswith("gz"), response.raw.length_remaining
            with path.open("wb") as file, bar(name, "bytes") as report:
                for chunk in response.raw.stream(2**16, decode_content=decode):
                    file.write(chunk)
                    report(response.raw.tell() / length if length else 0, file.tell())
    except HTTPError:
        raise _MayPass(f"Cannot fetch {url}: the download was cut short.") from None
    except requests.RequestException as error:
        raise _MayPass(
            f"Cannot fetch {url}: {type(error).__name__}. Check the network, or set "
            "KGRCTL_MIRROR to a folder or URL that holds <dataset>/<file>."
        ) from None
