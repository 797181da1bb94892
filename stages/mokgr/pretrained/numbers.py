"""Score the entities that a query reached by their numbers, and by their gaps to its subject's.

A value counts by its rank within its attribute, so units and outliers do not matter.
"""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl
import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import offsets
from kgrctl.graph.padding import ranges

TERMS = 5
NEAR = 0.03  # a difference of ranks, as a share of all, within which two values count as close


@dataclass(frozen=True, eq=False)
class Numbers:
    attributes: int
    ptr: Tensor  # [N + 2]: each entity's values. Entity N is padding, and has none.
    attribute: Tensor
    rank: Tensor  # from 0 to 1

    @classmethod
    def of(cls, dataset: Dataset, names: list[str]) -> Numbers:
        """An entity with several values of one attribute has their median."""
        found = pl.DataFrame(schema={"index": pl.Int64, "place": pl.Int64, "rank": pl.Float32})
        if (rows := dataset.attributes("numbers")) is not None:
            rows = rows.join(
                pl.DataFrame({"attribute": names}).with_row_index("place"), "attribute"
            )
            rows = rows.group_by("name", "place").agg(pl.col("value").median())
            rows = rows.with_columns(rank=((pl.col("value").rank() - 0.5) / pl.len()).over("place"))
            rows = rows.join(dataset.entity_names.with_row_index(), "name").sort("index", "place")
            found = rows.select(found.columns).cast(found.schema)
        entity, place, rank = (torch.tensor(x.to_numpy()).to(dataset.device) for x in found)
        return cls(
            len(names), offsets(torch.bincount(entity, minlength=dataset.entities + 1)), place, rank
        )

    def _entries(self, entity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first = self.ptr.take(entity)
        owner, entry = ranges(first, self.ptr.take(entity + 1) - first)
        return owner, self.attribute.take(entry), self.rank.take(entry)

    def scores(self, weights_BAT: Tensor, subject: Tensor, entity_BW: Tensor) -> Tensor:
        """[B, W]. A missing value adds nothing."""
        own = self.rank.new_full((len(subject), self.attributes), torch.nan)
        query, attribute, rank = self._entries(subject)
        own[query, attribute] = rank
        owner, attribute, rank = self._entries(entity_BW.flatten())
        cell = attribute.add(owner // entity_BW.shape[1], alpha=self.attributes)
        gap = rank - own.take(cell)
        both, gap = ~gap.isnan(), gap.nan_to_num()
        close = (1 - gap.abs() / NEAR).clamp(min=0) * both
        terms = torch.ones_like(rank), 2 * rank - 1, (1 - 3 * gap.abs()) * both, gap.sign(), close
        weighed = (torch.stack(terms, 1) * weights_BAT.flatten(0, 1).index_select(0, cell)).sum(1)
        return weighed.new_zeros(entity_BW.numel()).index_add(0, owner, weighed).view_as(entity_BW)
