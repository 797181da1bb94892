"""A result of `embed-text`, as one dataset sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..graph.dataset import Dataset
from ..store import Artifact
from ..store.arrays import map_arrays
from .encoding import encoder, with_texts
from .links import CHUNK, NEAREST, find_links

TEXTS, VECTORS = "texts.arrow", "vectors.h5"


def centred(vectors: Tensor, centre: Tensor) -> Tensor:
    """What all of a graph's texts have in common says nothing about any of them."""
    return F.normalize(F.normalize(vectors.float()) - centre).half()


@dataclass(frozen=True, eq=False)
class Text:
    """Nodes are matched by name, so it serves a later version of its graph too."""

    artifact: Artifact
    dataset: Dataset

    @cached_property
    def _stored(self) -> dict[str, Tensor]:
        return {k: torch.from_numpy(v) for k, v in map_arrays(self.artifact.path / VECTORS).items()}

    @cached_property
    def _tables(self) -> tuple[pl.DataFrame, Tensor, Tensor]:
        """The texts, vectors and links: those stored, then those of descriptions given since."""
        texts, stored = pl.read_ipc(self.artifact.path / TEXTS), self._stored
        vectors, links = stored["vectors"], stored["links"].long()
        if (given := self.dataset.described) is None:
            return texts, vectors, links
        if self.artifact.config["vectors"]:
            raise UserError("This model has your own vectors, so it cannot encode a description.")
        new = with_texts(given)
        encode = encoder(self.artifact.config["encoder"], self.dataset.device)
        own = centred(encode(new["text"].to_list()), stored["centre"])
        replaced = torch.tensor(texts["name"].is_in(new["name"].to_list()).to_numpy())
        targets = (torch.tensor(texts["is_entity"].to_numpy()) & ~replaced).nonzero()[:, 0]
        cosine = torch.cat([vectors[rows].float() @ own.float().T for rows in targets.split(CHUNK)])
        near = targets[cosine.topk(min(NEAREST, len(targets)), 0).indices.T]
        sources, vectors = len(texts) + torch.arange(len(new)), torch.cat([vectors, own])
        texts = pl.concat([texts, new], how="diagonal")
        return (
            texts,
            vectors,
            torch.cat([links, find_links(texts, vectors, sources, targets, near)]),
        )

    @cached_property
    def row(self) -> Tensor:
        """Each entity's row of `vectors`, or -1."""
        rows = self._tables[0].select("name").with_row_index().unique("name", keep="last")
        found = self.dataset.entity_names.join(rows, "name", "left", maintain_order="left")
        return torch.tensor(found["index"].cast(pl.Int64).fill_null(-1).to_numpy())

    @property
    def vectors(self) -> Tensor:
        return self._tables[1]

    @property
    def links(self) -> Tensor:
        """Those between the dataset's entities."""
        entity = torch.full((len(self.vectors) + 1,), -1)
        entity[self.row] = torch.arange(len(self.row))
        links = self._tables[2].clone()
        links[:, ::2] = entity[links[:, ::2]]
        return links[(links >= 0).all(1)]

    def of_entities(self) -> Tensor:
        """[N, W], with zeros for an entity that has no text."""
        return self.vectors[self.row].float() * (self.row >= 0)[:, None]
