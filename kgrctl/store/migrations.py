"""Bring what earlier releases stored up to date. It happens on reading; no artifact is rewritten.

Format 1 was written by releases 0.1.0 and 0.2.0. A stage brings its own options and weights up
to date when it loads them.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ..errors import UserError

FORMAT = 2


def check_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise UserError(f"{path} has format {found}; this kgrctl reads up to {FORMAT}. Upgrade it.")


def current_names(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 2 records which path owns each dataset name, and lists the files of --labels."""
    if stored["format"] > 1:
        return stored
    origins = {}
    for path, last in stored["sources"].items():
        origins[last["name"]] = path
        origins.setdefault(last["name"].partition("@")[0], path)
        if labels := last["options"].get("labels"):
            last["options"]["labels"] = labels.split(",")
    return stored | {"format": FORMAT, "origins": origins}


def is_earlier_reading(manifest: dict[str, Any], fingerprint: Any) -> bool:
    """Whether a release of format 1 prepared this dataset from exactly these files.

    Today's `prep` would split them otherwise, and so part them from their trained models.
    """

    def hashes(value: Any) -> set[str]:
        return set(re.findall(r"[0-9a-f]{64}", json.dumps(value)))

    return manifest["format"] == 1 and hashes(manifest["request"]["source"]) == hashes(fingerprint)
