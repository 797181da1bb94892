"""A loaded model: names in, polars frames out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from loguru import logger
from numpy.typing import NDArray
from torch import Tensor

from ...errors import UserError
from ...graph.attributes import typing
from ...graph.dataset import Dataset
from ...graph.grouped import place_in_query
from ...graph.vocabulary import Extended, Vocabulary
from ...pipeline.references import Data
from ...pipeline.stage import graphs_of, is_portable
from ...runtime import Runtime
from ...store import Artifact
from .. import likelihood
from ..engine import Engine
from ..gaps import Gaps, incompleteness
from ..scoring import explains, load_scorer, read_curve
from . import explaining
from .newcomers import Given, extended
from .questions import candidate_ids, count, directed, roles

SHORTLIST = 200  # facts that `missing` asks from their other end too, at the least
LATE_CALIBRATION = 2**27  # scores computed to fit likelihoods, for a model that has none stored


class Step(NamedTuple):
    """One step of a path, in readable names."""

    relation: str
    forward: bool  # whether it follows the fact as that is stored
    entity: str
    is_fact: bool  # or else a link between alike texts


class Model:
    """Entities and relations are given by name, by label, or by an IRI's local name."""

    def __init__(
        self,
        artifact: Artifact,
        data: Data,
        graph: str,
        runtime: Runtime,
        name: str,
        given: Given | None = None,
    ) -> None:
        self.artifact, self.name, self.runtime = artifact, name, runtime
        self._with = partial(Model, artifact, data, graph, runtime, name)
        if given and not is_portable(artifact):
            raise UserError(
                f"{name} has entity embeddings, so it cannot take further facts. Use MoKGR."
            )
        if given and given.descriptions and not _reads_text(artifact):
            raise UserError(f"{name} reads no text. Train a model that does: train-mokgr --text")
        self._split = dataset = Dataset.load(data.artifact, runtime.device)
        self.applied = not artifact.made_from(data.artifact)
        if self.applied:
            logger.warning(
                "{} was trained on another graph or version, and is applied to {} as it is now",
                name,
                data.name,
            )
        self.dataset = dataset.with_every_fact() if graph == "all" else dataset
        if is_portable(artifact):
            self.dataset = extended(self.dataset, given or Given(), with_nodes=graph == "all")
        # The facts that the model reasons over; `known` follows `graph` in any case.
        self.graph = "train" if graphs_of(artifact) == "own" else graph
        scorer = load_scorer(artifact, self.dataset if self.graph == graph else dataset, runtime)
        false = dataset.negatives(held_out=graph == "all")
        refuted = self.dataset.answers(false) if len(false) else None
        self.engine = Engine(scorer, self.dataset, refuted, self.dataset.types)
        self.curve = read_curve(artifact)
        self.entities = Extended(self.dataset.entity_names, dataset.entities)
        self.relations = Vocabulary(dataset.relation_names, "relation")

    def given(
        self, facts: pl.DataFrame | None = None, descriptions: Mapping[str, str] | None = None
    ) -> Model:
        """This model, knowing a few more facts or descriptions, which may be of new entities.

        Nothing is stored. This object does not change, and passes on nothing that it was given.
        """
        return self._with(Given(facts, descriptions))

    @cached_property
    def likelihood(self) -> likelihood.Likelihood:
        stored, facts = self.curve.likelihood, self.dataset.train.cpu().numpy()
        if stored is None:
            logger.info("{} has no stored likelihoods, so they are fitted now", self.name)
            own = Dataset.load(self.artifact.input("data"), self.runtime.device)
            if not len(own.valid):
                raise UserError(f"{self.name} has no validation triples to fit likelihoods on.")
            engine = Engine(load_scorer(self.artifact, own, self.runtime), own)
            sample = min(max(LATE_CALIBRATION // own.entities, 100), 4000)
            stored = likelihood.fit(engine, sample).likelihood
        gaps = Gaps(facts, self.dataset.entities, incompleteness(self._split))
        return likelihood.Likelihood.of(stored or {}, gaps)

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
        query = {"head": [head], "relation": [relation], "tail": [tail]}
        options = top, candidates, include_known, explain, paths
        found = self.answer(pl.DataFrame(query), *options, likelihoods=False)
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

        Further columns: query (the row), asked ("head" or "tail"), the completed triple, and its
        likelihood, which allows that the query may lack nothing.
        """
        return self.answer(queries, top, candidates, include_known, explain, paths, True)

    def answer(
        self,
        queries: pl.DataFrame,
        top: int,
        candidates: Iterable[str] | None,
        include_known: bool,
        explain: bool,
        paths: int,
        likelihoods: bool,
    ) -> pl.DataFrame:
        """`predict_many`. Likelihoods take counts of the whole graph, so one query has none."""
        top, paths = count("top", top), count("paths", paths)
        subject, relation = directed(queries, self.entities, self.relations)
        backwards = relation >= self.dataset.relations
        if refused := self._refusals(subject, relation):
            logger.warning(
                "{}{}", refused[0], f" So for {len(refused) - 1} more." * (len(refused) > 1)
            )
        offered = None if candidates is None else candidate_ids(candidates, self.entities)
        found = self.engine.best(subject, relation, top, include_known, offered)
        triples = torch.stack([subject[found.query], relation[found.query], found.entity], 1)
        columns = {
            "query": found.query.numpy(),
            "asked": pl.Series(["tail", "head"]).gather(backwards[found.query].long().numpy()),
            **self.dataset.named(self.dataset.as_stored(triples)).to_dict(),
            **self.entities.columns("entity", found.entity),
            "rank": 1 + place_in_query(found.query).numpy(),
            "score": found.score.numpy(),
            "probability": self.curve(found.odds).numpy(),
        }
        if likelihoods:
            columns["likelihood"] = self.likelihood.of_answers(triples, found).numpy()
        columns["known"] = found.known.numpy()
        return pl.DataFrame(columns | (self._explain(triples, paths) if explain else {}))

    def impossible(self, queries: pl.DataFrame) -> list[str]:
        """A sentence for each query that gets no new answer, because of its subject's types."""
        if not self.engine.types:
            return []
        return self._refusals(*directed(queries, self.entities, self.relations))

    def _refusals(self, subject: Tensor, relation: Tensor) -> list[str]:
        if not (refused := ~self.engine.may_ask(subject, relation)).any():
            return []
        types, kinds = self.dataset.entity_types, self.dataset.relations
        return [
            f"{self.entities.readable(self.entities.names[x])} is of type {', '.join(types[x])}, "
            f"which cannot be the {'tail' if r >= kinds else 'head'} of "
            f"{self.relations.readable(self.relations.names[r % kinds])}."
            for x, r in zip(subject[refused].tolist(), relation[refused].tolist(), strict=True)
        ]

    def score(
        self, triples: pl.DataFrame, *, explain: bool = False, paths: int = 3
    ) -> pl.DataFrame:
        """How likely given triples are. A known one is judged with its own edge hidden."""
        paths = count("paths", paths)
        head, relation, tail = roles(triples)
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
        """The most likely missing facts, from the queries most likely to lack an answer."""
        top, paths, gaps = count("top", top), count("paths", paths), self.likelihood.gaps
        only = None if relation is None else self.relations.id(relation)
        keys = self._neediest(only, count("max-queries", max_queries))
        queries = torch.stack([keys // gaps.kinds, keys % gaps.kinds], 1)
        each = max(likelihood.ANSWERS, -(-2 * top // len(queries)))
        found = self.engine.best(queries[:, 0], queries[:, 1], each)
        if not len(found.query):
            raise UserError("Every candidate is a known fact already.")
        proposed = torch.cat([queries[found.query], found.entity[:, None]], 1)
        order = self.likelihood.of_answers(proposed, found).argsort(descending=True, stable=True)
        stored = self.dataset.as_stored(proposed[order[: max(2 * top, SHORTLIST)]]).unique(dim=0)
        table = self._judge(stored).with_row_index()
        table = table.sort("likelihood", "score", descending=True, maintain_order=True).head(top)
        explained = self._explain(stored[table["index"].to_list()], paths) if explain else {}
        return table.drop("index").with_columns(**explained)

    def _neediest(self, relation: int | None, most: int) -> Tensor:
        """The queries for `missing`. Counts cannot tell what a node with no edge lacks."""
        gaps, stating = self.likelihood.gaps, typing(self.dataset)

        def worth_asking(keys: NDArray) -> NDArray:
            subject, asked = map(torch.from_numpy, np.divmod(keys, gaps.kinds))
            wanted = self.engine.may_ask(subject, asked) & (subject < self._split.entities)
            if relation is None:
                wanted &= ~torch.isin(asked % self.dataset.relations, stating)
            return wanted.numpy()

        if not len(keys := gaps.neediest(relation, most, worth_asking)):
            raise UserError("The graph states only types. Name that relation with --relation.")
        return torch.from_numpy(keys)

    def walk(self, answer: dict[str, Any], path: dict[str, Any]) -> tuple[str, list[Step]]:
        """One of an explained row's paths, from the entity that was asked about."""
        start = here = answer["tail" if answer.get("asked") == "head" else "head"]
        steps = []
        for (head, relation, tail), is_fact in zip(path["triples"], path["facts"], strict=True):
            forward, here = head == here, tail if head == here else head
            name = self.relations.readable(relation) if is_fact else relation.strip("()")
            steps.append(Step(name, forward, self.entities.readable(here), is_fact))
        return self.entities.readable(start), steps

    def _judge(self, stored: Tensor) -> pl.DataFrame:
        found = self.engine.judge(both := self.dataset.directed(stored))
        fits = self.engine.may_ask(both[:, 0], both[:, 1]).view(2, -1).all(0)
        as_tail, as_head = (self.curve(found.odds).view(2, -1) * fits).numpy()
        columns = {
            **self.entities.columns("head", stored[:, 0]),
            **self.relations.columns("relation", stored[:, 1]),
            **self.entities.columns("tail", stored[:, 2]),
            "score": found.score.view(2, -1).mean(0).numpy(),
            "probability": (as_tail + as_head) / 2,
            "likelihood": (self.likelihood.of_facts(both, found) * fits).numpy(),
            "as_tail": as_tail,
            "as_head": as_head,
            "known": found.known[: len(stored)].numpy(),
        }
        return pl.DataFrame(columns | ({"well_typed": fits.numpy()} if self.engine.types else {}))

    def _explain(self, triples: Tensor, paths: int) -> dict[str, pl.Series]:
        if not explains(self.engine.scorer):
            raise UserError(
                f"{self.name} ({self.artifact.stage}) gives no explanations. Drop --explain."
            )
        return explaining.explain(self.engine.scorer, self.dataset, triples, paths)


def _reads_text(model: Artifact) -> bool:
    return any(each.kind == "text" for each in model.lineage().values())
