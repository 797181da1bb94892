"""Work out what the SOURCE arguments mean, without reading any triples."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from kgrctl.config import flag
from kgrctl.errors import UnknownSource, UserError
from kgrctl.io.config import uncompressed, without_sheet
from kgrctl.stage import Source, Values
from kgrctl.store import digest, file_digest
from kgrctl.store.names import ID

from .config import FILE_OPTIONS
from .folders import sort_sources
from .limits import check_size
from .registry import READING, entry_of, known, local_digests, published

# A published benchmark is read and split in one way only.
FIXED = ("split_by", "holdout", "relation", "quotes", "comments", "skip_bad_lines")


def locate(texts: Sequence[str], given: Values, name: str | None) -> Source:
    """A registered name, perhaps with @KEEP, or else paths."""
    files = {key: _paths(key, given[key]) for key in FILE_OPTIONS if given.get(key)}
    options: Values = {key: tuple(map(str, paths)) for key, paths in files.items()}
    fingerprint: Values = {key: _fingerprints(paths) for key, paths in files.items()}
    benchmark, _, share = texts[0].partition("@")
    if len(texts) == 1 and benchmark in known() and re.fullmatch(r"(\d*\.?\d+(e-\d+)?)?", share):
        if share and given.get("keep", float(share)) != float(share):
            raise UserError(f"{texts[0]} and --keep {given['keep']} disagree. Give one of them.")
        options |= {"keep": float(share)} if share else {}
        for key in given.keys() & {*READING, *(FIXED if benchmark in published() else ())}:
            raise UserError(f"{benchmark} is read as registered. Drop {flag(key)}.")
        default = benchmark + _suffix(given | options)
        if name != default:
            _refuse_registered(name)
        registered = entry_of(benchmark)
        fingerprint |= {"entry": digest(registered), "files": local_digests(registered)}
        return Source(default, fingerprint, options, benchmark)
    for text in texts:
        if not text or not without_sheet(Path(text).expanduser()).exists():
            raise UnknownSource(text, known())
    _refuse_registered(name)
    paths = tuple(dict.fromkeys(Path(text).expanduser().resolve() for text in texts))
    found, first = sort_sources(paths), paths[0]
    fingerprint["parts"] = {part: _fingerprints(files) for part, files in found.parts.items()}
    fingerprint["unused"] = found.unused
    stem = first.name if first.is_dir() else first.name[: len(uncompressed(first).stem)]
    stem = re.sub(r"[^\w.+-]+", "-", stem).lstrip(".+-") or "data"
    default = f"{stem}-local" if stem in known() or ID.fullmatch(stem) else stem
    return Source(default + _suffix(given), fingerprint, options, paths=paths)


def _paths(key: str, texts: Sequence[str]) -> list[Path]:
    """A text that is no file's name may list several, between commas."""
    paths = []
    for text in texts:
        whole = without_sheet(Path(text).expanduser()).exists()
        for name in [text] if whole else text.split(","):
            paths.append(Path(name if whole else name.strip()).expanduser().resolve())
            if not without_sheet(paths[-1]).is_file():
                raise UserError(f"{flag(key)}: there is no file {paths[-1]}.")
    return paths


def _fingerprints(paths: list[Path]) -> list[list[str]]:
    files = list(map(without_sheet, paths))
    check_size(files)
    return [[path.name, file_digest(file)] for path, file in zip(paths, files, strict=True)]


def _suffix(given: Values) -> str:
    keep = given.get("keep", 1)
    return "" if keep == 1 else f"@{keep}"


def _refuse_registered(name: str | None) -> None:
    if name and name.partition("@")[0] in known():
        raise UserError(f"{name!r} belongs to a registered dataset. Choose another --name.")
