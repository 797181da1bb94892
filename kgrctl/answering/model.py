"""A loaded model: names in, polars frames out."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl
import torch
from loguru import logger
from torch import Tensor

from ..dataset import Dataset
from ..errors import UserError
from ..graph import invert
from ..references import Data
from ..runtime import Runtime
from ..scoring import Trail, explains, load_scorer, read_curve
from ..stage import graphs_of
from ..store import Artifact
from .engine import Engine
from .gaps import Gaps
from .vocabulary import Vocabulary

PATH = pl.Struct(
    {
        "triples": pl.List(pl.List(pl.String)),
        "weight": pl.Float64,
        "rule_weight": pl.Float64,
        "part": pl.String,
    }
)


class Step(NamedTuple):
    """One step of a path, in readable names."""

    relation: str
    forward: bool  # whether it follows the fact as that is stored
    entity: str


class Model:
    """Entities and relations are given by name or by label."""

    def __init__(
        self, artifact: Artifact, data: Data, graph: str, runtime: Runtime, name: str
    ) -> None:
        self.artifact, self.name = artifact, name
        dataset = Dataset.load(data.artifact, runtime.device)
        self.applied = not artifact.made_from(data.artifact)
        if self.applied:
            logger.warning(
                "{} was trained on another graph or version, and is applied to {} as it is now",
                name,
                data.name,
            )
        self.dataset = dataset.with_every_fact() if graph == "all" else dataset
        # The facts that the model reasons over; `known` follows `graph` in any case.
        self.graph = "train" if graphs_of(artifact) == "own" else graph
        scorer = load_scorer(artifact, dataset if self.graph == "train" else self.dataset, runtime)
        self.engine = Engine(
            scorer, read_curve(artifact), self.dataset.train_answers, runtime.device
        )
        self.entities = Vocabulary(dataset.entity_names, "entity")
        self.relations = Vocabulary(dataset.relation_names, "relation")

    def predict(
        self,
        *,
        relation: str,
        head: str | None = None,
        tail: str | None = None,
        top: int = 10,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
        paths: int = 3,
    ) -> pl.DataFrame:
        """The best tails for a head, or heads for a tail.

        Columns: entity, rank, score, probability and known; with `explain`, also paths,
        carried_score and choices.
        """
        query = pl.DataFrame(
            {"head": [head], "relation": [relation], "tail": [tail]},
            dict.fromkeys(["head", "relation", "tail"], pl.String),
        )
        found = self.predict_many(
            query,
            top=top,
            candidates=candidates,
            include_known=include_known,
            explain=explain,
            paths=paths,
        )
        return found.drop("query", "asked", "head", "relation", "tail")

    def predict_many(
        self,
        queries: pl.DataFrame,
        *,
        top: int = 10,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
        paths: int = 3,
    ) -> pl.DataFrame:
        """`predict` for each row of head, relation and tail, of which one end is null or absent.

        Further columns: query (the row), asked ("head" or "tail"), and the completed triple.
        """
        if top < 1 or paths < 1:
            raise UserError("--top and --paths must be at least 1.")
        head, name, tail = _columns(queries)
        if (wrong := head.is_null() == tail.is_null()).any():
            raise UserError(
                f"Query {(wrong.arg_max() or 0) + 1} must give exactly one of head and tail."
            )
        backwards = torch.tensor(head.is_null().to_list())
        subject = self.entities.ids(head.fill_null(tail))
        relation = self.relations.ids(name) + backwards * self.dataset.relations
        offered = None if candidates is None else self.entities.ids(candidates).unique()
        if offered is not None and not len(offered):
            raise UserError("The list of candidates is empty.")
        found = self.engine.best(subject, relation, top, include_known, offered)
        triples = torch.stack([subject[found.query], relation[found.query], found.entity], 1)
        columns = {
            "query": found.query.numpy(),
            "asked": pl.Series(["tail", "head"]).gather(backwards[found.query].long().numpy()),
            **self.dataset.named(self._stored(triples)).to_dict(),
            **self.entities.columns("entity", found.entity),
            "rank": (
                1 + torch.arange(len(triples)) - torch.searchsorted(found.query, found.query)
            ).numpy(),
            **{key: getattr(found, key).numpy() for key in ("score", "probability", "known")},
        }
        return pl.DataFrame(columns | (self._explain(triples, paths) if explain else {}))

    def score(
        self, triples: pl.DataFrame, *, explain: bool = False, paths: int = 3
    ) -> pl.DataFrame:
        """How plausible given triples are: the mean of their probabilities as tail and head."""
        head, relation, tail = _columns(triples)
        if head.null_count() or tail.null_count():
            raise UserError("Every triple needs its head and its tail.")
        ids = self.entities.ids(head), self.relations.ids(relation), self.entities.ids(tail)
        stored = torch.stack(ids, 1)
        return self._judge(stored).with_columns(**self._explain(stored, paths) if explain else {})

    def missing(
        self,
        relation: str | None = None,
        *,
        top: int = 10,
        max_queries: int = 2000,
        explain: bool = False,
        paths: int = 3,
    ) -> pl.DataFrame:
        """The most likely missing facts, from the queries most likely to lack an answer.

        A probability assumes that its query has an answer, so facts are ordered by `priority`: the
        geometric mean, over both directions, of the probability times the query's need of one.
        """
        if min(top, max_queries, paths) < 1:
            raise UserError("--top, --max-queries and --paths must be at least 1.")
        gaps = Gaps(self.dataset)
        queries = gaps.neediest(
            None if relation is None else self.relations.id(relation), max_queries
        )
        found = self.engine.best(queries[:, 0], queries[:, 1], max(3, -(-2 * top // len(queries))))
        promise = found.probability * gaps.need(*queries.T)[found.query]
        best = promise.argsort(descending=True, stable=True)[: max(4 * top, max_queries // 4)]
        if not len(best):
            raise UserError("Every candidate is a known fact already.")
        proposed = torch.cat([queries[found.query], found.entity[:, None]], 1)[best]
        stored = self._stored(proposed).unique(dim=0)
        needs = gaps.need(*self.dataset.directed(stored).T[:2]).view(2, -1).prod(0)
        priority = (pl.col("as_tail") * pl.col("as_head") * pl.Series(needs.numpy())).sqrt()
        table = self._judge(stored).with_columns(priority=priority).with_row_index()
        table = table.sort("priority", "score", descending=True, maintain_order=True).head(top)
        explained = self._explain(stored[table["index"].to_list()], paths) if explain else {}
        return table.drop("index").with_columns(**explained)

    def walk(self, answer: dict[str, Any], path: dict[str, Any]) -> tuple[str, list[Step]]:
        """One of an explained row's paths, from the entity that was asked about."""
        start = here = answer["tail" if answer.get("asked") == "head" else "head"]
        steps = []
        for head, relation, tail in path["triples"]:
            forward, here = head == here, tail if head == here else head
            steps.append(
                Step(self.relations.readable(relation), forward, self.entities.readable(here))
            )
        return self.entities.readable(start), steps

    def _judge(self, stored: Tensor) -> pl.DataFrame:
        found = self.engine.judge(self.dataset.directed(stored))
        as_tail, as_head = found.probability.view(2, -1).numpy()
        columns = {
            **self.entities.columns("head", stored[:, 0]),
            **self.relations.columns("relation", stored[:, 1]),
            **self.entities.columns("tail", stored[:, 2]),
            "score": found.score.view(2, -1).mean(0).numpy(),
            "probability": (as_tail + as_head) / 2,
            "as_tail": as_tail,
            "as_head": as_head,
            "known": found.known[: len(stored)].numpy(),
        }
        return pl.DataFrame(columns)

    def _stored(self, directed: Tensor) -> Tensor:
        """Directed triples, each turned to the direction in which facts are stored."""
        subject, relation, target = directed.unbind(1)
        turned = torch.stack([target, invert(relation, self.dataset.relations), subject], 1)
        return torch.where(relation[:, None] < self.dataset.relations, directed, turned)

    def _explain(self, directed: Tensor, count: int) -> dict[str, pl.Series]:
        """Columns for triples whose equal queries stand together."""
        scorer = self.engine.scorer
        if not explains(scorer):
            raise UserError(
                f"{self.name} ({self.artifact.stage}) gives no explanations. Drop --explain."
            )
        trails: list[list[Trail]] = []
        carried, choices = [], []
        queries, sizes = torch.unique_consecutive(directed[:, :2], dim=0, return_counts=True)
        for query, answers in zip(
            queries.tolist(), directed[:, 2].split(sizes.tolist()), strict=False
        ):
            found = scorer.explain(query[0], query[1], answers.tolist(), count)
            trails += found.trails
            carried += [found.carried_score] * len(answers)
            choices += [json.dumps(found.choices)] * len(answers)
        steps = [step for each in trails for trail in each for step in trail.steps]
        facts = iter(
            self.dataset.named(
                self._stored(torch.tensor(steps, dtype=torch.int64).view(-1, 3))
            ).rows()
        )

        def describe(trail: Trail) -> dict[str, Any]:
            triples = [list(next(facts)) for _ in trail.steps]
            return dict(zip(PATH.to_schema(), (triples, *trail[1:]), strict=True))

        return {
            "paths": pl.Series([list(map(describe, each)) for each in trails], dtype=pl.List(PATH)),
            "carried_score": pl.Series(carried, dtype=pl.Boolean),
            "choices": pl.Series(choices, dtype=pl.String),
        }


def _columns(table: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series]:
    if table.is_empty():
        raise UserError("There are no queries.")
    if "relation" not in table.columns or table["relation"].null_count():
        raise UserError("Every query needs a relation.")
    absent = pl.Series([None] * len(table))
    head, relation, tail = (
        table.get_column(role, default=absent).cast(pl.String)
        for role in ("head", "relation", "tail")
    )
    return head, relation, tail
