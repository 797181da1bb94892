"""Train the walker by REINFORCE, mine its paths, and load it as a scorer."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph.profiles import Classes
from kgrctl.runtime import Runtime
from kgrctl.scoring import (
    WEIGHTS,
    BatchScorer,
    Explanation,
    Scorer,
    Scores,
    Trail,
    listing,
    load_own_scorer,
    read_tensors,
    score,
    with_background,
)
from kgrctl.stage import Job, Values
from kgrctl.store import Artifact
from kgrctl.training import Task, fit

from ..config import WalkerConfig
from ..predictor.model import PredictorScorer
from ..ragged import segment_max
from .mined import Mined, read_rules, write_rule_table
from .paths import Paths, Rules, RuleWeights, rule_keys
from .policy import Policy, Queries
from .search import beam_search, roll_out

UNREACHED = -1e4


class WalkerScorer(BatchScorer):
    """An entity scores its best path's log-probability, plus the log of its rule's weight (3)."""

    def __init__(self, policy: Policy, rules: Rules | None) -> None:
        self.policy, dataset = policy.eval(), policy.dataset
        self.batch_size = 1024 if dataset.device.type == "cuda" else 128
        self.everyone = Classes.single(dataset.entities, dataset.device)
        weighted = rules is not None and policy.config.rule_weights
        self.weights = RuleWeights(rules, 2 * dataset.relations) if rules and weighted else None

    def paths(self, queries: Queries) -> tuple[Paths, Tensor]:
        """The paths found for the queries, and their scores."""
        paths = beam_search(self.policy, queries, self.policy.config.beam)
        paths = paths.take(paths.length > 0)
        if self.weights is None:
            return paths, paths.log_p
        return paths, paths.log_p + self.weights(queries.relation[paths.query], paths).log()

    def scores(self, rows: Tensor) -> Scores:
        (paths, merit), entities = (
            self.paths(Queries(*rows.T.contiguous())),
            len(self.everyone.members),
        )
        cells, end = torch.unique(paths.query * entities + paths.end, return_inverse=True)
        best = listing(cells, segment_max(merit, end, len(cells), UNREACHED), len(rows), entities)
        return with_background(self.everyone, merit.new_full((len(rows), 1), UNREACHED), *best)

    def embeddings(self) -> tuple[Tensor, Tensor]:
        return self.policy.entities, self.policy.relations

    def explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        query = torch.tensor(
            [[subject], [relation], *[answers] * hide], device=self.policy.dataset.device
        )
        paths = beam_search(self.policy, Queries(*query), self.policy.config.beam).distinct()
        rule = self.weights(query[1][paths.query], paths) if self.weights else None
        weight = paths.log_p.exp() * (1 if rule is None else rule)
        found: dict[int, list[Trail]] = {answer: [] for answer in answers}
        ends, entities, relations = (
            t.tolist() for t in (paths.end, paths.entities, paths.relations)
        )
        for i in weight.argsort(descending=True, stable=True).tolist():
            if ends[i] in found and len(found[ends[i]]) < count:
                steps = zip(entities[i], relations[i], entities[i][1:], strict=False)
                weights = float(weight[i]), {} if rule is None else {"rule_weight": float(rule[i])}
                found[ends[i]].append(Trail([step for step in steps if step[1] >= 0], *weights))
        return Explanation([found[answer] for answer in answers], True, {})


class WalkerTask(Task):
    model: Policy
    scoring_cost = 1.0
    tuning_passes = 1

    def __init__(
        self, config: WalkerConfig, dataset: Dataset, runtime: Runtime, shaper: Scorer | None
    ) -> None:
        self.config, self.shaper = config, shaper
        self.replayable = shaper is None or (
            isinstance(shaper, PredictorScorer) and shaper.model.backbone.replayable
        )
        self.triples = dataset.directed(dataset.train)
        # Refuse rules too long to number before training, rather than after.
        rule_keys(
            self.triples[:0, 0], self.triples.new_zeros(0, config.steps), 2 * dataset.relations
        )
        self.model = Policy(config, dataset, runtime.kernels).to(runtime.device)
        self.examples = len(self.triples)
        self.tuning_queries = min(self.examples, config.mined) * config.paths / config.beam
        self.mined: Mined | None = None

    def loss(self, batch: Tensor) -> Tensor:
        subject, relation, answer = self.triples[batch].unbind(1)
        walked = roll_out(self.model, Queries(subject, relation, answer))
        reward = (walked.end == answer[:, None]).float()
        if self.shaper:
            scores = score(self.shaper, subject, relation)
            likely = getattr(self.shaper, "probabilities", lambda s: s.softmax(1))(scores)
            reward = reward.maximum(likely.gather(1, walked.end))
        reward = reward * walked.finished
        return -(reward * walked.log_p + self.config.entropy * walked.entropy).mean()

    def scorer(self) -> WalkerScorer:
        return WalkerScorer(self.model, self.mined.rules if self.mined else None)

    def tune(self, validate: Callable[[], float]) -> Values:
        self.mined = Mined.mine(self.model, self.deadline)
        counts = {"paths": len(self.mined.rule), "rules": len(self.mined.rules.head)}
        return {"valid_mrr": validate(), **counts}

    def write(self, job: Job[WalkerConfig]) -> None:
        mined = self.mined or Mined.mine(self.model)
        mined.write(job.out)
        write_rule_table(job.out, mined.rules, mined.rules.precision, job.inputs["data"])


def train(job: Job[WalkerConfig]) -> Values:
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)

    def make() -> WalkerTask:
        shaping = job.config.shaping
        shaper = load_own_scorer(job.inputs["gnn"], dataset, job.runtime) if shaping else None
        return WalkerTask(job.config, dataset, job.runtime, shaper)

    return fit(job, dataset, make)


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> WalkerScorer:
    policy = Policy(WalkerConfig.of(artifact.config), dataset, runtime.kernels)
    policy.load_state_dict(read_tensors(artifact.path / WEIGHTS))
    return WalkerScorer(policy.to(runtime.device), read_rules(artifact, runtime.device))
