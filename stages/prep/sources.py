"""Work out what a SOURCE argument means, without reading any triples."""

from __future__ import annotations

import re
from pathlib import Path

from kgrctl.config import flag
from kgrctl.errors import UnknownSource, UserError
from kgrctl.reading.config import uncompressed
from kgrctl.stage import Source, Values
from kgrctl.store import digest, file_digest
from kgrctl.store.names import ID

from .limits import check_size
from .registry import READING, entry_of, known, local_digests, published

FORMATS = ("", ".txt", ".tsv", ".csv", ".parquet", ".arrow", ".feather", ".nt", ".ttl")
# File names within a folder, less their suffixes, and the part of the dataset that each holds.
PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
    **{name: name for name in ("facts", "ind_train", "ind_valid", "ind_test")},
}
SPLITTING = ("split_by", "holdout")


def split_files(path: Path) -> dict[str, Path]:
    """The file for each part of the dataset."""
    if not path.is_dir():
        return {"train": path}
    found: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        name = uncompressed(file)
        if (part := PARTS.get(name.stem)) and name.suffix in FORMATS and not file.is_dir():
            if part in found:
                raise UserError(f"{path} has both {found[part].name} and {file.name}. Keep one.")
            found[part] = file
    if not found.keys() & {"train", "facts"}:
        raise UserError(f"{path} has no training file, such as train.txt or train.tsv.gz.")
    if ("ind_train" in found) != bool(found.keys() & {"ind_valid", "ind_test"}):
        raise UserError(f"{path}: an inductive split needs both ind_train and ind_test.")
    return found


def label_files(labels: str | None) -> list[Path]:
    return [Path(name.strip()).expanduser() for name in labels.split(",")] if labels else []


def locate(text: str, given: Values, name: str | None) -> Source:
    """A registered name, perhaps with @KEEP, or else a path."""
    benchmark, _, share = text.partition("@")
    labels = label_files(given.get("labels"))
    options: Values = {"labels": ",".join(str(file.resolve()) for file in labels)} if labels else {}
    fingerprint = {"labels": [file_digest(file) for file in labels]}
    if benchmark in known() and re.fullmatch(r"(\d*\.?\d+(e-\d+)?)?", share):
        if share and given.get("keep", float(share)) != float(share):
            raise UserError(f"{text} and --keep {given['keep']} disagree. Give one of them.")
        options |= {"keep": float(share)} if share else {}
        for key in given.keys() & {*READING, *(SPLITTING if benchmark in published() else ())}:
            raise UserError(f"{benchmark} is read as registered. Drop {flag(key)}.")
        default = benchmark + _suffix(given | options)
        if name != default:
            _refuse_registered(name)
        registered = entry_of(benchmark)
        entry: Values = {"entry": digest(registered)}
        if digests := local_digests(registered):
            entry["files"] = digests
        return Source(default, fingerprint | entry, options, benchmark)
    path = Path(text).expanduser()
    if not text or not path.exists():
        raise UnknownSource(text, known())
    _refuse_registered(name)
    path = path.resolve()
    check_size(split_files(path).values())
    files = {
        part: [uncompressed(f).suffix, file_digest(f)] for part, f in split_files(path).items()
    }
    stem = path.name if path.is_dir() else path.name[: len(uncompressed(path).stem)]
    stem = re.sub(r"[^\w.+-]+", "-", stem).lstrip(".+-") or "data"
    default = f"{stem}-local" if stem in known() or ID.fullmatch(stem) else stem
    return Source(default + _suffix(given), fingerprint | files, options, path=path)


def _suffix(given: Values) -> str:
    keep = given.get("keep", 1)
    return "" if keep == 1 else f"@{keep}"


def _refuse_registered(name: str | None) -> None:
    if name and name.partition("@")[0] in known():
        raise UserError(f"{name!r} belongs to a registered dataset. Choose another --name.")
