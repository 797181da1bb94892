"""Match the tables that `prep` stores by name with a dataset's ids."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl
import torch
from torch import Tensor

if TYPE_CHECKING:
    from .dataset import Dataset

RDF_TYPE = "rdf:type", "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"


def typing(dataset: Dataset) -> Tensor:
    """The relations that state types. Only in a table does rdf:type stay an edge."""
    named = dataset.relation_names["name"].str.strip_chars("<>").is_in(RDF_TYPE)
    return torch.tensor(named.arg_true().to_list(), dtype=torch.int64)


def entity_types(dataset: Dataset) -> pl.Series:
    """From the node table, and from the training triples that state a type."""
    nodes, names = dataset.attributes("nodes"), dataset.entity_names.select("name")
    lists = names.clear().with_columns(types=pl.lit(None, pl.List(pl.String)))
    lists = lists if nodes is None else nodes.select("name", "types").drop_nulls()
    if len(stating := typing(dataset).to(dataset.device)):
        stated = dataset.named(dataset.train[torch.isin(dataset.train[:, 1], stating)])
        pairs = pl.concat([lists.explode("types"), stated.select(name="head", types="tail")])
        lists = pairs.unique().sort("types").group_by("name").agg("types")
    return names.join(lists, "name", "left", maintain_order="left")["types"]


def nodes_without_edges(dataset: Dataset) -> pl.DataFrame:
    """`name` and `label` of the node table's rows that are not entities."""
    assert dataset.artifact
    counted = dataset.artifact.results.get("attributes", {}).get("nodes_without_edges")
    if not counted or (nodes := dataset.attributes("nodes")) is None:
        return dataset.entity_names.clear()
    return nodes.select("name", "label").join(dataset.entity_names, "name", "anti").sort("name")


def negatives(dataset: Dataset, held_out: bool) -> Tensor:
    if (rows := dataset.attributes("negatives")) is None:
        return dataset.train[:0]
    if not held_out:
        rows = rows.filter(~pl.col("split").is_in(["valid", "test"]))
    entities, relations = dataset.entity_names["name"], dataset.relation_names["name"]
    ids = rows.select(
        pl.col(role).replace_strict(known, pl.int_range(len(known), eager=True), default=None)
        for role, known in (("head", entities), ("relation", relations), ("tail", entities))
    )
    return torch.tensor(ids.drop_nulls().to_numpy()).to(dataset.train).view(-1, 3)
