"""From a node's name, label and description to its text, and from that to a vector."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import polars as pl
import torch
from torch import Tensor

from ..errors import UserError
from ..runtime import autocast

MOST_TOKENS, BATCH = 96, 64
_PREFIX = r"^(?:[a-zA-Z][\w+.-]*://.*[/#]|.*::?)"  # of an IRI, or of an id such as GO:0008150
_WORD = r"(?:^| )\p{L}{2,}(?: |$)|[\p{Han}\p{Hangul}]"


def optional(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise UserError(f"Text needs {name}. Install it with: pip install 'kgrctl[text]'") from None


def with_texts(nodes: pl.DataFrame) -> pl.DataFrame:
    """`name`, `title` and `text` of those nodes that have words. An id such as Q42 has none."""
    spaced = pl.col("name").str.replace(_PREFIX, "").str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2")
    spaced = spaced.str.replace_all(r"[\s_/<>-]+", " ").str.strip_chars()
    title = pl.coalesce("label", pl.when(spaced.str.contains(_WORD)).then(spaced))
    description = pl.col("description")
    both = pl.concat_str("title", description, separator=", ", ignore_nulls=True)
    text = pl.when(description.str.starts_with(pl.col("title"))).then(description).otherwise(both)
    return (
        nodes.with_columns(title=title)
        .select("name", "title", text=text)
        .filter(pl.col("text") != "")
    )


def encoder(name: str, device: torch.device) -> Callable[[list[str]], Tensor]:
    """A sentence-transformers model, from a folder or the hub. Its own code is never run."""
    library = optional("sentence_transformers")
    optional("transformers").logging.disable_progress_bar()
    try:
        model = library.SentenceTransformer(name, device=str(device), trust_remote_code=False)
    except Exception as error:  # the hub's client, the tokeniser and the model each have their own
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"Cannot load the encoder {name}: {reason} Check the name and the network, or copy "
            "the model to a folder and give that as --encoder."
        ) from None
    model.max_seq_length = min(model.max_seq_length or MOST_TOKENS, MOST_TOKENS)

    def encode(texts: list[str]) -> Tensor:
        with autocast(None, device):
            found = model.encode(texts, batch_size=BATCH, convert_to_tensor=True)
        return found.float().cpu()

    return encode
