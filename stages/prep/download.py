"""Fetch a registered dataset's files, from their URLs or from a mirror of the published ones."""

from __future__ import annotations

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import pooch
import requests
from loguru import logger

from kgrctl.errors import UserError
from kgrctl.progress import bar
from kgrctl.store import file_digest

from .registry import published


def fetch(dataset: str, entry: dict[str, Any], folder: Path) -> dict[str, list[Path]]:
    """Download into `folder`, verify, and return the files of each split."""
    splits: dict[str, list[Path]] = {}
    for file in entry["files"]:
        url, target = location(dataset, file), folder / file["name"]
        _copy(url, target)
        if (expected := file.get("sha256")) and (found := file_digest(target)) != expected:
            raise UserError(f"{url} has sha256 {found}, but {expected} was expected.")
        if "members" not in file:
            splits.setdefault(file["split"], []).append(target)
            continue
        for split, member in file["members"].items():
            path = folder / f"{len(list(folder.iterdir()))}-{PurePosixPath(member).name}"
            path.write_bytes(_member(target, member, url))
            splits.setdefault(split, []).append(path)
    return splits


def _member(archive: Path, name: str, url: str) -> bytes:
    try:
        with tarfile.open(archive) as opened:
            return opened.extractfile(name).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, KeyError, AttributeError):
        raise UserError(f"{url} is not a tar archive that holds the file {name!r}.") from None


def location(dataset: str, file: dict[str, Any]) -> str:
    mirror = dataset in published() and os.environ.get("KGRCTL_MIRROR")
    return f"{mirror.rstrip('/')}/{dataset}/{file['name']}" if mirror else file["url"]


def _copy(url: str, target: Path) -> None:
    try:
        if not url.startswith(("http://", "https://")):
            shutil.copyfile(Path(url.removeprefix("file://")).expanduser(), target)
            return
        logger.info("Downloading {}", url)
        with bar(target.name, "bytes") as report:
            downloader = pooch.HTTPDownloader(progressbar=_Meter(report), chunk_size=2**16)
            downloader(url, str(target), None)
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", "error")
        raise UserError(f"Cannot fetch {url}: HTTP {status}.") from None
    except requests.exceptions.ChunkedEncodingError:
        raise UserError(f"Cannot fetch {url}: the download was cut short.") from None
    except requests.RequestException as error:
        raise UserError(
            f"Cannot fetch {url}: {type(error).__name__}. Check the network, or set "
            "KGRCTL_MIRROR to a folder or URL that holds <dataset>/<file>."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot fetch {url}: {error.strerror}.") from None


class _Meter:
    """A progress bar with the methods that pooch calls."""

    def __init__(self, report: Any) -> None:
        self.report, self.total, self.count = report, 0, 0

    def update(self, size: int) -> None:
        self.count += size
        self.report(min(self.count / self.total, 1) if self.total else 0, self.count)

    def reset(self) -> None:
        self.count = 0

    def close(self) -> None:
        pass
