"""Read node tables and labels, and store all attributes and known-false facts beside the graph."""

from __future__ import annotations

import re
from pathlib import Path

import polars as pl
from loguru import logger

from kgrctl.errors import UserError
from kgrctl.io.attributes import Attributes
from kgrctl.io.columns import has_edge_header
from kgrctl.io.config import ROLES, ReadingConfig
from kgrctl.io.edges import EdgeFile
from kgrctl.io.nodes import find_nodes, has_node_header
from kgrctl.io.opening import open_table
from kgrctl.io.table import shown
from kgrctl.stage import Values

from .naming import Naming

LABELS_RANK, NODES_RANK = -2000, -1000  # these labels beat the ones in edge files
_INTEGER = pl.col("name").str.contains(r"^\d+$")


class Description:
    """Everything known of a graph's entities and relations besides its edges."""

    def __init__(
        self, attributes: Attributes, naming: Naming, entities: pl.Series, relations: pl.Series
    ) -> None:
        self.attributes, self.naming = attributes, naming
        self.entities, self.relations = entities.alias("name"), relations.alias("name")
        attributes.add_types(naming.typed["key"], naming.typed["type"])

    def read(self, path: Path, config: ReadingConfig, labels: bool, turn: int) -> Values:
        """Add a node table or a file of labels, and tell how it was read."""
        own = Attributes() if labels else self.attributes
        known = pl.concat([self.entities, self.naming.typed["id"], *[self.relations] * labels])
        with open_table(path, config, has_node_header) as table:
            if table.statements and (len(table.names or ()) == 3 and has_edge_header(table)):
                statements = EdgeFile(table, config)
                edges = sum(map(len, statements.facts(own)))
                report = statements.report() | {"skipped": {"edges": edges}}
            else:
                nodes = find_nodes(table, config, known, labels)
                nodes.read(own, (LABELS_RANK if labels else NODES_RANK) + turn, self.naming.scoped)
                report = nodes.report()
        if labels:
            self._add_labels(own["label"], path)
        return report

    def _add_labels(self, rows: pl.DataFrame, path: Path) -> None:
        """Entity 0 is not relation 0, so a file's integer ids are all of one kind."""
        ids = set(rows.filter(_INTEGER)["name"])
        entities, relations = (
            set(x.filter(x.is_in(list(ids)))) for x in (self.entities, self.relations)
        )
        said = [
            bool(re.search(word, path.name.lower())) for word in ("entit|node", "rel|pred|prop")
        ]
        if not (entities and relations):
            for_relations = bool(relations)
        elif said[0] != said[1]:
            for_relations = said[1]
        elif entities != relations or len(relations) == len(self.relations) < len(self.entities):
            for_relations = relations >= entities
        else:
            raise UserError(
                f"The ids in {path} could be entities or relations. Put one of those words in the "
                "file's name."
            )
        numbered = _INTEGER & for_relations
        self.attributes.parts["relation_label"].append(rows.filter(numbered))
        self.attributes.parts["label"].append(rows.filter(~numbered))

    def labels(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Columns `name` and `label`, for entities and for relations."""
        found = self._named("label")
        shared = pl.concat([self.attributes["relation_label"], found.filter(~_INTEGER)])
        return _first(found, "label"), _first(
            shared.join(self.relations.to_frame(), on="name"), "label"
        )

    def write(self, folder: Path, labels: pl.DataFrame) -> Values:
        """A node with no edge is stored too. It is no entity, so it changes no id."""
        types = self._named("type").select("name", types="value").unique().sort("name", "types")
        descriptions = _first(self._named("description"), "description")
        numbers = self._named("number").unique().sort(pl.all())
        names = pl.concat(x["name"].unique() for x in (labels, types, descriptions, numbers))
        nodes = names.unique().sort().to_frame()
        only_relations = self.relations.to_frame().join(
            self.entities.to_frame(), on="name", how="anti"
        )
        nodes = nodes.join(only_relations, on="name", how="anti")
        for part in (labels, types.group_by("name").agg("types"), descriptions):
            nodes = nodes.join(part, on="name", how="left")
        for name, table in (("nodes", nodes.sort("name")), ("numbers", numbers)):
            if len(table):
                write_frame(folder / f"{name}.arrow", table)
        in_graph = types.join(self.entities.to_frame(), on="name", how="semi")
        counts = in_graph.group_by("types").len().sort("len", "types", descending=[True, False])
        described = len(nodes.join(self.entities.to_frame(), on="name", how="semi"))
        return {
            "types": dict(counts.rows()),
            "attributes": {
                "entities_described": described,
                "nodes_without_edges": len(nodes) - described,
                "descriptions": len(descriptions),
                "numeric_attributes": numbers["attribute"].n_unique(),
            },
        }

    def _named(self, kind: str) -> pl.DataFrame:
        rows = self.attributes[kind]
        return rows.with_columns(name=self.naming.described(rows["name"]))


def _first(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    best = rows.sort("rank", maintain_order=True).unique("name", keep="first")
    return best.select("name", pl.col("value").alias(column))


def separate_negatives(rows: pl.DataFrame, facts: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The known-false facts that no row states as true, and how many some row does."""
    clash = rows.join(facts, on=ROLES, how="semi").sort(ROLES)
    for triple in clash.filter(pl.col("split") == "given").select(ROLES).head(1).rows():
        raise UserError(
            f"{', '.join(map(shown, triple))} is in the graph, but --negatives says that it is "
            "false. Remove it from one of them."
        )
    if count := len(clash.unique(ROLES)):
        logger.warning(
            "{} triples are marked true in one row and false in another; they count as true", count
        )
    return rows.join(facts, on=ROLES, how="anti").sort(pl.all()).unique(
        ROLES, keep="first", maintain_order=True
    ), count


def write_frame(path: Path, table: pl.DataFrame) -> None:
    """Rebuilt from plain values, so that the bytes do not depend on how the files were laid out."""
    lists = [name for name, kind in table.schema.items() if kind == pl.List]  # slow from Python
    flat = table.with_columns(pl.col(lists).list.join("\0"))
    columns = [pl.Series(column.name, column.to_list(), column.dtype) for column in flat]
    rebuilt = pl.DataFrame(columns).with_columns(pl.col(lists).str.split("\0"))
    rebuilt.rechunk().write_ipc(path, compat_level=pl.CompatLevel.oldest())
