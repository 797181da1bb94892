"""Train the MoKGR that knows relations by name, on queries whose own edge is hidden."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import Graph, index_type
from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.scoring import Card, score
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, collectives

from . import pruners
from .balance import Balance
from .config import MokgrConfig
from .context import GraphContext, Subgraphs
from .entities import EntityFeatures
from .loss import cross_entropy, is_exact
from .model import MoKGR
from .scorer import MokgrScorer

MATRICES = re.compile(r"matrices|(describe|second|asking\.\d|deeper\.\d)\.weight")
PROFILES_PER_QUERY = {"cpu": 2e5, "cuda": 5e6}  # scored in the time that one query is trained
SCATTER = 1_000_000_007  # a prime, whose multiples pick the decoys
STOP_SHARES = (0.1, 0.3, 0.6)  # thresholds are tried that would stop these shares of the tests


class MokgrTask(Task):
    model: MoKGR

    def __init__(
        self, config: MokgrConfig, dataset: Dataset, runtime: Runtime, ppr: Artifact | None = None
    ) -> None:
        self.config, self.dataset, self.muon = config, dataset, config.muon
        card = Card.of(dataset, config.features, dataset.pairs_apart)
        self.model = MoKGR(config, card, runtime.kernels).to(runtime.device)
        ours = all(pruner.__module__ == pruners.__name__ for pruner in self.model.pruners)
        self.replayable = ours and runtime.kernels.name == "triton"
        asked = dataset.worth_asking(dataset.pairs_apart) | (config.skip_isolated is False)
        self.asked = asked.nonzero()[:, 0].to(index_type(len(asked)))
        self.examples = len(self.asked)
        context = GraphContext.of(dataset, card.features, Subgraphs.of(ppr) if ppr else None)
        self.exact = is_exact(context, config.filtered_loss)
        if not self.exact:  # ranking scores every profile, and training only a sample
            self.scoring_cost += len(context.classes) / PROFILES_PER_QUERY[runtime.device.type]
        self.context = replace(context, memory=runtime.memory(config.max_memory))
        if config.binary_gate and config.stop_threshold is None:
            self.tuning_passes = len(STOP_SHARES) + 1
        self.balance = Balance(config, runtime.device)

    def loss(self, batch: Tensor) -> Tensor:
        """(10), per query."""
        config, model, (triples, view) = self.config, self.model, self.questions(batch)
        with collectives.sharing_out_of_memory():
            context = model.with_encodings(self.context) if self.exact else self.context
            outcome, decoys = model(context, view, *triples.T[:2].contiguous()), None
            if isinstance(outcome.features, EntityFeatures) and config.decoys:
                decoys = outcome.features.prior_of_decoys(self.others(batch))
            known = context.graph.answers if config.filtered_loss else None
            given = outcome, triples, context, model.kernels, known
            loss = cross_entropy(*given, self.exact, decoys)
        return loss + self.balance(outcome)

    def questions(self, batch: Tensor) -> tuple[Tensor, View[Graph]]:
        """The examples' directed triples, and the graph as each sees it."""
        triples = self.dataset.directed_train(self.asked.take(batch).long())
        return triples, View.without(
            self.dataset.graph, triples, whole_pair=self.dataset.pairs_apart
        )

    def others(self, batch: Tensor) -> View[Graph]:
        """Some unrelated examples for each. They do not depend on the rest of the batch."""
        turns = torch.arange(1, self.config.decoys + 1, device=batch.device)
        rows = (batch[:, None] * len(turns) + turns).flatten() % self.examples
        return self.questions(rows * SCATTER % self.examples)[1]

    def matrices(self) -> list[nn.Parameter]:
        return [p for name, p in self.model.named_parameters() if MATRICES.search(name)]

    def scorer(self) -> MokgrScorer:
        return MokgrScorer(self.model, self.context)

    def write(self, job: Job[MokgrConfig]) -> None:
        self.model.card.write(job.out)

    def statistics(self) -> dict[str, float]:
        return self.balance.shares()

    def tune(self, validate: Callable[[], float]) -> Values:
        """Choose the threshold of (18), "never stop" included. Equal MRR favours stopping."""
        gate = self.model.binary_gate
        if gate is None or not self.tuning_passes:
            return {}
        scorer = self.scorer()
        found: list[Tensor] = []

        def observe(subject: Tensor, relation: Tensor) -> Tensor:
            outcome = scorer.reason(torch.stack([subject, relation], 1))
            found.extend(outcome.variation.values())
            return outcome.scores[:, :1]

        valid = self.dataset.directed(self.dataset.valid)
        score(observe, *valid[:: -(-len(valid) // 32), :2].T)
        seen = torch.cat([*found, valid.new_full((1,), torch.nan, dtype=torch.float64)])
        if seen.isnan().all():
            return {}
        candidates = [torch.inf, *(float(seen.nanquantile(1 - share)) for share in STOP_SHARES)]
        results = []
        for threshold in candidates:
            gate.threshold.fill_(threshold)
            results.append((validate(), -threshold))
        mrr, threshold = max(results)[0], -max(results)[1]
        gate.threshold.fill_(threshold)
        return {"valid_mrr": mrr, "stop_threshold": None if threshold == torch.inf else threshold}
