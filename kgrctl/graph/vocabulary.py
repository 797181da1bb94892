"""From names, labels or IRIs' local names to ids, and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from ..errors import UserError, suggest
from ..io.table import canonical, folded, shown

_LOCAL_NAME = r"^(?:[a-zA-Z][\w+.-]*://.*[/#]|urn:.*[:/#]|#)([^\s/#]+)$"
_AMBIGUOUS = -1


class Vocabulary:
    """A name always means itself. Any other text may be one name's label or local name."""

    def __init__(self, table: pl.DataFrame, what: str) -> None:
        self.names, self.labels, self.what = table["name"], table["label"], what
        self.labelled = self.labels.null_count() < len(self.labels)

    @cached_property
    def _local_names(self) -> pl.Series:
        if not self.names.str.contains("://|^urn:|^#").any():
            return self.labels.clear(len(self.names))
        return self.names.str.extract(_LOCAL_NAME)

    def id(self, text: object) -> int:
        return int(self.ids([text])[0])

    def ids(self, texts: Iterable[object]) -> Tensor:
        wanted = pl.Series(list(map(str, texts)), dtype=pl.String)
        found = self.find(wanted)
        for text in wanted.filter(found.is_null()).head(1):
            raise UserError(
                f"There is no {self.what} {shown(text)}. {suggest(text, self._alike(text))}"
            )
        return torch.tensor(found.to_numpy())

    def has(self, name: str) -> bool:
        place = self.names.search_sorted(name)
        return place < len(self.names) and self.names[place] == name

    def find(self, texts: pl.Series) -> pl.Series:
        """Ids, or null for a text that means nothing. One that means several names is an error."""
        place = self.names.search_sorted(texts).clip(upper_bound=len(self.names) - 1)
        exact = self.names.gather(place) == texts
        found = pl.select(pl.when(exact).then(place.cast(pl.Int64))).to_series()
        if exact.all():
            return found
        texts = pl.Series([canonical(text).strip() for text in texts], dtype=pl.String)
        bare = texts.str.replace(r"^<(.+)>$", "$1")
        for spellings, wanted in self._spellings(texts, bare):
            matches = self._by(spellings, wanted)
            for text in wanted.filter(found.is_null() & (matches == _AMBIGUOUS)).head(1):
                names = self.names.filter(spellings == text)
                raise UserError(
                    f"{shown(text)} could mean {len(names)} {self.what} names: "
                    f"{', '.join(names[:8])}. Give one."
                )
            if not (found := found.fill_null(matches)).has_nulls():
                break
        return found

    def _spellings(
        self, texts: pl.Series, bare: pl.Series
    ) -> Iterator[tuple[pl.Series, pl.Series]]:
        """Ways to spell every name, each with the texts to compare with it; the likeliest first."""
        yield self.names, texts
        yield self.labels, texts
        yield self.names, bare
        yield self._local_names, texts
        yield folded(self.names), folded(texts)
        yield folded(self.labels), folded(texts)

    @staticmethod
    def _by(spellings: pl.Series, texts: pl.Series) -> pl.Series:
        wanted = texts.to_frame("text")
        known = spellings.to_frame("text").with_row_index("id").join(wanted, on="text", how="semi")
        only = (
            pl.when(pl.len() == 1).then(pl.col("id").first().cast(pl.Int64)).otherwise(_AMBIGUOUS)
        )
        known = known.group_by("text").agg(id=only)
        return wanted.join(known, on="text", how="left", maintain_order="left")["id"]

    def _alike(self, text: str) -> list[str]:
        """A shortlist by shared letter pairs, since comparing with every name is slow."""
        known = pl.concat([self.names, self.labels, self._local_names]).drop_nulls()
        lower, pairs = (
            known.str.to_lowercase(),
            {text.lower()[i : i + 2] for i in range(len(text[:50]))},
        )
        shared = sum(
            (lower.str.contains(pair, literal=True).cast(pl.Int32) for pair in pairs),
            lower.str.len_chars() * 0,
        )
        closest = (shared / (lower.str.len_chars() + len(text))).arg_sort(descending=True)[:200]
        return known.gather(closest).unique(maintain_order=True).to_list()

    def columns(self, role: str, ids: Tensor) -> dict[str, pl.Series]:
        """The names as a column and, if there are labels, those as another."""
        rows = ids.cpu().numpy()
        labels = {f"{role}_label": self.labels.gather(rows)} if self.labelled else {}
        return {role: self.names.gather(rows), **labels}

    @cached_property
    def _readable(self) -> pl.Series:
        short = self.labels.fill_null(self._local_names)
        if short.null_count() == len(short):
            return self.names
        short = short.fill_null(self.names)
        shared = short.is_duplicated() & (short != self.names)
        return (short + " (" + self.names + ")").zip_with(shared, short)

    def readable(self, name: str) -> str:
        """Its label or local name. The name follows, if another has the same."""
        return self._readable[self.names.search_sorted(name)]


class Extended(Vocabulary):
    """A graph's entities, followed by others. A text that can mean one of the former does so."""

    def __init__(self, table: pl.DataFrame, own: int) -> None:
        super().__init__(table, "entity")
        self.first, self.later = (Vocabulary(x, self.what) for x in (table[:own], table[own:]))

    def find(self, texts: pl.Series) -> pl.Series:
        found = self.first.find(texts)
        if found.has_nulls() and len(self.later.names):
            places = found.is_null().arg_true()
            others = self.later.find(texts.gather(places)) + len(self.first.names)
            found = found.scatter(places, others)
        return found

    def readable(self, name: str) -> str:
        part = self.later if self.later.has(name) else self.first
        return part.readable(name)
