"""Train MoKGR, and load it as a scorer."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph import Graph
from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, read_tensors
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, fit

from .config import MokgrConfig
from .gates import imbalance
from .model import MoKGR, Outcome
from .profiles import Census

STOP_SHARES = (0.1, 0.3, 0.6)  # thresholds are tried that would stop these shares of the tests


class MokgrScorer:
    def __init__(self, model: MoKGR, graph: Graph, census: Census | None = None) -> None:
        self.model = model.eval()
        self.batch_size = 32 if graph.device.type == "cpu" else 256
        with torch.no_grad():
            self.world = model.survey(graph, census or (model.profiles and Census(graph)))

    @torch.no_grad()
    def reason(self, subject: Tensor, relation: Tensor) -> Outcome:
        return self.model(self.world, View.whole(self.world.graph, len(subject)), subject, relation)

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        return self.reason(subject, relation).scores


class MokgrTask(Task):
    model: MoKGR

    def __init__(self, config: MokgrConfig, dataset: Dataset, runtime: Runtime) -> None:
        self.config, self.dataset = config, dataset
        self.model = MoKGR(config, dataset.relations, runtime.kernels).to(runtime.device)
        self.census = Census(dataset.graph) if config.profiles else None
        self.whole_pair = config.hide == "pair" if config.hide else dataset.pairs_apart
        self.triples = dataset.directed(dataset.train[dataset.worth_asking(config.skip_isolated)])
        self.examples = len(self.triples)
        if config.binary_gate and config.stop_threshold is None:
            self.tuning_passes = len(STOP_SHARES) + 1
        self.usage: dict[str, Tensor] = {}

    def loss(self, batch: Tensor) -> Tensor:
        triples, graph, config = self.triples[batch], self.dataset.graph, self.config
        subject, relation, answer = triples.unbind(1)
        view = View.without(graph, triples, whole_pair=self.whole_pair)
        outcome = self.model(self.model.survey(graph, self.census), view, subject, relation)
        scores = outcome.scores
        if config.filtered_loss:
            query, other = self.dataset.train_answers.lookup(subject, relation)
            # Written behind autograd's back: a score that the softmax drops has no gradient.
            scores.detach()[query, other] -= torch.where(other == answer[query], 0.0, 1e9)
        task = F.cross_entropy(scores, answer, reduction="sum")  # (7)
        used = {"length": outcome.lengths.weights.sum(0)}
        importance = imbalance(used["length"])  # (8)
        if outcome.pruning:
            by_layer = torch.stack(list(outcome.pruning.values())).sum(1)
            importance, used["pruner"] = importance + imbalance(by_layer).sum(), by_layer.sum(0)
        load = imbalance(outcome.lengths.load.sum(0))  # (9)
        for kind, amounts in used.items():
            self.usage[kind] = self.usage.get(kind, 0) + amounts.detach()
        balance = config.importance_weight * importance + config.load_weight * load
        return (task + balance.float()) / len(batch)  # (10), per query

    def scorer(self) -> MokgrScorer:
        return MokgrScorer(self.model, self.dataset.graph, self.census)

    def statistics(self) -> dict[str, float]:
        """Each expert's share of its gate's weight."""
        figures = {}
        for kind, names in (("length", self.config.lengths), ("pruner", self.config.pruner_names)):
            amounts = self.usage.pop(kind, torch.zeros(len(names)))
            shares = (amounts / amounts.sum().clamp(min=1e-9)).tolist()
            figures |= {f"{kind}_{name}": x for name, x in zip(names, shares, strict=True)}
        return figures

    def tune(self, validate: Callable[[], float]) -> Values:
        """Choose the threshold of (18), "never stop" included. Equal MRR favours stopping."""
        gate = self.model.binary_gate
        if gate is None or not self.tuning_passes:
            return {}
        scorer = self.scorer()
        valid = self.dataset.directed(self.dataset.valid)
        probe = valid[:: -(-len(valid) // scorer.batch_size)]
        seen = torch.cat(list(scorer.reason(probe[:, 0], probe[:, 1]).variation.values()))
        candidates = [torch.inf, *(float(seen.nanquantile(1 - share)) for share in STOP_SHARES)]
        results = []
        for threshold in candidates:
            gate.threshold.fill_(threshold)
            results.append((validate(), -threshold))
        mrr, threshold = max(results)[0], -max(results)[1]
        gate.threshold.fill_(threshold)
        return {"valid_mrr": mrr, "stop_threshold": None if threshold == torch.inf else threshold}


def train(job: Job[MokgrConfig]) -> Values:
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    return fit(job, dataset, lambda: MokgrTask(job.config, dataset, job.runtime))


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> MokgrScorer:
    model = MoKGR(MokgrConfig.of(artifact.config), dataset.relations, runtime.kernels)
    model.load_state_dict(read_tensors(artifact.path / WEIGHTS))
    return MokgrScorer(model.to(runtime.device), dataset.graph)
