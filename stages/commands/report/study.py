"""A dataset, its models and their evaluations."""

from __future__ import annotations

from functools import cached_property

import polars as pl
import torch

from kgrctl import Artifact, Workspace
from kgrctl.dataset import Dataset
from kgrctl.graph.distances import hops
from kgrctl.pipeline.models import find_model, models_of, prepared, untrained_model
from kgrctl.pipeline.references import Data
from kgrctl.pipeline.runner import Runner
from kgrctl.ranking import RANKS, Ranks
from kgrctl.stage import find_stage, is_portable


class Study:
    def __init__(
        self, workspace: Workspace, data: str, names: list[str], split: str, gpus: int | None
    ) -> None:
        self.workspace, self.split, self.gpus = workspace, split, gpus
        self.data = prepared(workspace, data, names)
        self.unseen = split == "test" and "ind_entities" in self.data.artifact.results
        found = {} if names else models_of(workspace, self.data)
        self.models = {k: x for k, x in found.items() if not self.unseen or is_portable(x)}
        if not self.models:
            names = names or [untrained_model(self.data)]
            self.models = {
                name: find_model(workspace, name, self.data, gpus=gpus) for name in names
            }

    def evaluate(self, data: Data, model: Artifact) -> Artifact:
        """The evaluation is cached, but takes no name from one that the user asked for."""
        how = {"split": self.split} | ({} if self.gpus is None else {"gpus": self.gpus})
        runner = Runner(self.workspace)
        return runner.unnamed(find_stage("eval"), data, {"model": model.id}, how).artifact

    @cached_property
    def evaluations(self) -> dict[str, Artifact]:
        return {name: self.evaluate(self.data, model) for name, model in self.models.items()}

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.load(self.data.artifact, torch.device("cpu"), unseen=self.unseen)

    @cached_property
    def ranks(self) -> pl.DataFrame:
        """A row for each model and directed triple, with its metrics and what sets it apart."""
        tables = []
        for name, evaluation in self.evaluations.items():
            table = pl.read_ipc(evaluation.path / RANKS)
            each = {key: values.numpy() for key, values in Ranks.of(table).each().items()}
            columns = pl.lit(name).alias("model"), "head", "relation", "tail", "asked"
            tables.append(table.select(columns).hstack(pl.DataFrame(each)))
        ranks, dataset = pl.concat(tables), self.dataset
        held_out = torch.cat([dataset.valid, dataset.test]) if self.unseen else None
        triples = getattr(dataset, self.split) if held_out is None else held_out.unique(dim=0)
        facts = dataset.named(triples).with_columns(
            hops=pl.Series(hops(dataset.train.numpy(), triples.numpy(), dataset.entities)),
            of_head=pl.Series(dataset.degree[triples[:, 0]].numpy()),
            of_tail=pl.Series(dataset.degree[triples[:, 2]].numpy()),
        )
        degree = pl.when(pl.col("asked") == "tail").then("of_tail").otherwise("of_head")
        return ranks.join(facts, on=["head", "relation", "tail"]).with_columns(degree=degree)

    def readable(self, relation: pl.Expr) -> pl.Expr:
        """Labels in place of names, unless two relations would then look alike."""
        names = self.dataset.relation_names.drop_nulls().filter(pl.col("label").is_unique())
        return relation.replace(names["name"], names["label"])
