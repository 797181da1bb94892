"""From names or labels to ids, and back."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from ..errors import UserError, suggest
from ..reading.files import canonical


class Vocabulary:
    """A name always means itself. Any other text may be the label of exactly one name."""

    def __init__(self, table: pl.DataFrame, what: str) -> None:
        self.names, self.labels, self.what = table["name"], table["label"], what
        self.labelled = self.labels.null_count() < len(self.labels)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.names.to_list(), range(len(self.names)), strict=True))

    def id(self, text: str) -> int:
        text = text if text in self._ids else canonical(text).strip()
        if text in self._ids:
            return self._ids[text]
        matches = (self.labels == text).arg_true().to_list()
        if len(matches) == 1:
            return matches[0]
        if matches:
            names = ", ".join(self.names.gather(matches[:8]))
            raise UserError(
                f"{len(matches)} {self.what} names bear the label {text!r}: {names}. Give one."
            )
        raise UserError(f"There is no {self.what} {text!r}. {suggest(text, self._alike(text))}")

    def ids(self, texts: Iterable[str]) -> Tensor:
        return torch.tensor([self.id(text) for text in texts], dtype=torch.int64)

    def _alike(self, text: str) -> list[str]:
        """A shortlist by shared letter pairs, since comparing with every name is slow."""
        known = pl.concat([self.names, self.labels.drop_nulls()]).unique(maintain_order=True)
        lower, pairs = known.str.to_lowercase(), {text.lower()[i : i + 2] for i in range(len(text))}
        shared = sum(
            (lower.str.contains(pair, literal=True).cast(pl.Int32) for pair in pairs),
            lower.str.len_chars() * 0,
        )
        return known.gather(
            (shared / (lower.str.len_chars() + len(text))).arg_sort(descending=True)[:200]
        ).to_list()

    def columns(self, role: str, ids: Tensor) -> dict[str, pl.Series]:
        """The names as a column and, if there are labels, those as another."""
        rows = ids.cpu().numpy()
        labels = {f"{role}_label": self.labels.gather(rows)} if self.labelled else {}
        return {role: self.names.gather(rows), **labels}

    def readable(self, name: str) -> str:
        return self.labels[self._ids[name]] or name
