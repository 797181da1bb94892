"""Where results live: immutable artifacts, found by cache key, by id or by name."""

from .artifact import Artifact, digest, file_digest
from .workspace import Workspace

__all__ = ["Artifact", "Workspace", "digest", "file_digest"]
