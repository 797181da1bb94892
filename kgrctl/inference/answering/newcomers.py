"""Entities and facts that a model answers about although its graph lacks them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl
import torch

from ...errors import UserError
from ...graph.attributes import nodes_without_edges
from ...graph.dataset import Dataset
from ...graph.vocabulary import Extended, Vocabulary
from ...io.config import ROLES
from ...io.table import as_text


class Given(NamedTuple):
    """What comes with a query. Nothing of it is stored."""

    facts: pl.DataFrame | None = None  # head, relation and tail
    descriptions: Mapping[str, str] | None = None  # by the entity's name


def extended(dataset: Dataset, given: Given, with_nodes: bool) -> Dataset:
    """The dataset with what is given and, `with_nodes`, every row of its node table.

    A name that means no entity and no such row becomes a new entity.
    """
    facts, descriptions = _checked(given.facts), dict(given.descriptions or {})
    if not all(isinstance(text, str) and text.strip() for text in descriptions.values()):
        raise UserError("A description must have some words.")
    rows = nodes_without_edges(dataset)
    if not (len(facts) or descriptions or (with_nodes and len(rows))):
        return dataset
    described = pl.Series(list(map(str, descriptions)), dtype=pl.String)
    named = pl.concat([described, facts["head"], facts["tail"]])
    every = Extended(pl.concat([dataset.entity_names, rows]), dataset.entities)
    ids = every.find(named)
    new = named.filter(ids.is_null()).unique().to_frame("name")
    rows = (
        rows
        if with_nodes
        else rows[ids.filter(ids >= dataset.entities).unique() - dataset.entities]
    )
    nodes = pl.concat([rows, new], how="diagonal").sort("name")
    entities = Extended(pl.concat([dataset.entity_names, nodes]), dataset.entities)
    head, tail = (entities.ids(facts[end]) for end in ("head", "tail"))
    relation = Vocabulary(dataset.relation_names, "relation").ids(facts["relation"])
    triples = torch.stack([head, relation, tail], 1).to(dataset.device).unique(dim=0)
    if len(triples):
        old = (triples[:, ::2] < dataset.entities).all(1)
        triples = triples[~(old & dataset.train_answers.contains(*triples.T))]
    texts = None
    if descriptions:
        found = entities.ids(described).numpy()
        texts = pl.DataFrame(
            {"name": entities.names.gather(found), "label": entities.labels.gather(found)}
        )
        texts = texts.with_columns(description=pl.Series(list(descriptions.values())))
    return dataset.with_new(nodes, triples, texts)


def _checked(facts: pl.DataFrame | None) -> pl.DataFrame:
    if facts is None:
        return pl.DataFrame(schema=dict.fromkeys(ROLES, pl.String))
    if {*ROLES} - {*facts.columns} or any(facts[role].has_nulls() for role in ROLES):
        raise UserError("Every given fact needs a head, a relation and a tail.")
    return pl.DataFrame([as_text(facts[role]) for role in ROLES])
