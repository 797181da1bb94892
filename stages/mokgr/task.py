"""Train MoKGR."""

from __future__ import annotations

import re
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.graph.adjacency import shuffled
from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.scoring import score
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, collectives, fit

from . import pruners
from .config import MokgrConfig
from .gates import imbalance
from .model import MoKGR, Outcome
from .scorer import MokgrScorer, hides_pairs, world_of

MATRICES = re.compile(r"matrices|(describe|second|asking\.\d|deeper\.\d)\.weight")
STOP_SHARES = (0.1, 0.3, 0.6)  # thresholds are tried that would stop these shares of the tests


class MokgrTask(Task):
    model: MoKGR

    def __init__(
        self, config: MokgrConfig, dataset: Dataset, runtime: Runtime, ppr: Artifact | None = None
    ) -> None:
        self.config, self.dataset, self.muon = config, dataset, config.muon
        self.model = MoKGR(config, dataset.relations, runtime.kernels).to(runtime.device)
        self.world = world_of(config, dataset, runtime, ppr)
        ours = all(pruner.__module__ == pruners.__name__ for pruner in self.model.pruners)
        self.replayable = ours and ppr is None and runtime.kernels.name == "triton"
        self.whole_pair = hides_pairs(config, dataset)
        self.triples = questions(dataset, self.whole_pair, config.skip_isolated)
        self.examples = len(self.triples)
        self.shuffled = shuffled(self.examples, seed=1).to(runtime.device)
        if config.binary_gate and config.stop_threshold is None:
            self.tuning_passes = len(STOP_SHARES) + 1
        self.experts = {"length": config.lengths, "pruner": config.pruner_names}
        self.usage = {
            k: torch.zeros(len(v), device=runtime.device) for k, v in self.experts.items()
        }

    def loss(self, batch: Tensor) -> Tensor:
        """(10), per query."""
        triples = self.triples[batch]
        subject, relation, answer = triples.unbind(1)
        view = View.without(self.dataset.graph, triples, whole_pair=self.whole_pair)
        with collectives.sharing_out_of_memory():
            outcome = self.model(self.model.survey(self.world), view, subject, relation)
            if self.config.filtered_loss:
                query, other = self.dataset.train_answers.lookup(subject, relation)
                # Written behind autograd's back: a score that the softmax drops has no gradient.
                drop = ((other >= 0) & (other != answer[query])) * -1e9
                cells = query * self.dataset.entities + other.clamp(min=0)
                outcome.scores.detach().view(-1).index_add_(0, cells, drop)
            task = F.cross_entropy(outcome.scores, answer, reduction="none")  # (7)
            if self.model.profiles and outcome.described and self.config.decoys:
                others = self.others(batch)
                decoys = self.model.profiles.decoys(others, outcome.described.asking, relation)
                partition = task + outcome.scores.gather(1, answer[:, None])[:, 0]
                task = task + F.softplus(decoys.logsumexp(1) - partition)  # they join the softmax
        return task.mean() + self.balance(outcome).float()

    def others(self, batch: Tensor) -> View:
        """Some unrelated examples for each. They do not depend on the rest of the batch."""
        turns = torch.arange(self.config.decoys, device=batch.device)
        rows = self.shuffled[(batch[:, None] * len(turns) + turns) % self.examples].flatten()
        return View.without(self.dataset.graph, self.triples[rows], whole_pair=self.whole_pair)

    def balance(self, outcome: Outcome) -> Tensor:
        """The weighted importance (8) and load (9) losses, over the batches of all ranks."""
        config, lengths = self.config, outcome.lengths
        idle = lengths.weights.new_zeros(len(lengths.weights), len(config.pruner_names))
        layers = [outcome.pruning.get(length, idle) for length in range(1, config.max_length + 1)]
        sums = collectives.all_reduce_sum(
            torch.cat([lengths.weights, lengths.load, *layers], 1).sum(0)
        )
        count = len(config.lengths)
        weights, load, pruning = (
            sums[:count],
            sums[count : 2 * count],
            sums[2 * count :].view(len(layers), -1),
        )
        for kind, amounts in (("length", weights), ("pruner", pruning.sum(0))):
            self.usage[kind] += amounts.detach()
        importance = imbalance(weights) + imbalance(pruning).sum()
        queries = weights.detach().sum()  # each query's weights sum to 1
        return (
            config.importance_weight * importance + config.load_weight * imbalance(load)
        ) / queries

    def matrices(self) -> list[nn.Parameter]:
        return [p for name, p in self.model.named_parameters() if MATRICES.search(name)]

    def scorer(self) -> MokgrScorer:
        return MokgrScorer(self.model, self.dataset.graph, self.world, lambda: self.whole_pair)

    def statistics(self) -> dict[str, float]:
        """Each expert's share of its gate's weight."""
        figures: dict[str, float] = {}
        for kind, names in self.experts.items():
            amounts = self.usage[kind]
            shares = (amounts / amounts.sum().clamp(min=1e-9)).tolist()
            amounts.zero_()
            figures |= {f"{kind}_{name}": x for name, x in zip(names, shares, strict=True)}
        return figures

    def tune(self, validate: Callable[[], float]) -> Values:
        """Choose the threshold of (18), "never stop" included. Equal MRR favours stopping."""
        gate = self.model.binary_gate
        if gate is None or not self.tuning_passes:
            return {}
        scorer = self.scorer()
        found: list[Tensor] = []

        def observe(subject: Tensor, relation: Tensor) -> Tensor:
            outcome = scorer.reason(subject, relation)
            found.extend(outcome.variation.values())
            return outcome.scores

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


def questions(dataset: Dataset, whole_pair: bool, skip_isolated: bool | None) -> Tensor:
    """The directed training triples to ask about.

    An answer that hiding leaves with no edge stands out. Asked for too often, such answers teach
    the model to put every isolated entity first.
    """
    triples = dataset.directed(dataset.train)
    subject, _, answer = triples.unbind(1)
    hidden = 1 + (subject == answer)
    if whole_pair:
        keys = subject * dataset.entities + answer
        _, pair, sizes = torch.unique(keys, return_inverse=True, return_counts=True)
        hidden = sizes[pair]
    alone = dataset.degree[answer] == hidden
    if skip_isolated is False or alone.all():
        return triples
    share = (
        0.0
        if skip_isolated
        else float((dataset.degree[dataset.valid[:, ::2]] == 0).double().mean().nan_to_num())
    )
    wanted = round(int((~alone).sum()) * share / max(1 - share, 1e-9))
    (rows,) = alone.nonzero(as_tuple=True)
    spare = shuffled(len(rows))[:wanted]
    return triples[(~alone).index_fill_(0, rows[spare], True)]


def train(job: Job[MokgrConfig]) -> Values:
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    return fit(
        job, dataset, lambda: MokgrTask(job.config, dataset, job.runtime, job.inputs.get("ppr"))
    )
