"""LR-GCN (He et al., 2023): an E-step on the predictor (13), then an M-step on the rules (12)."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset
from kgrctl.stage import Job, Values
from kgrctl.training import collectives, fit

from ..config import JointConfig
from ..predictor.backbone import Encoded
from ..predictor.losses import Likelihood
from ..predictor.model import Predictor
from ..predictor.task import PredictorTask, restore
from ..ragged import sample
from ..walker.mined import Mined, write_rule_table
from .evidence import Groundings, VirtualFacts


class Joint(nn.Module):
    """What joint training learns besides the predictor. Inference needs none of it."""

    rule_weights: Tensor

    def __init__(self, width: int, rule_weights: Tensor) -> None:
        super().__init__()
        self.attention = nn.Linear(2 * width, 1, bias=False)
        self.register_buffer("rule_weights", rule_weights.float())

    def composite(self, relations_RD: Tensor, asked: Tensor, body_ST: Tensor) -> Tensor:
        """(4), (5). A softmax replaces the raw sum of (4), which can vanish or turn negative."""
        steps = F.embedding(body_ST.clamp(min=0), relations_RD)
        pairs = torch.cat([F.embedding(asked, relations_RD)[:, None].expand_as(steps), steps], 2)
        scores = F.leaky_relu(self.attention(pairs)).float()
        return (scores.masked_fill(body_ST[:, :, None] < 0, -torch.inf).softmax(1) * steps).sum(1)


class JointTask(PredictorTask):
    def __init__(
        self, config: JointConfig, model: Predictor, dataset: Dataset, mined: Mined
    ) -> None:
        super().__init__(model, dataset, config.precision)
        self.options, self.rules = config, mined.rules
        self.joint = Joint(model.config.width, mined.rules.precision).to(dataset.device)
        model.add_module("joint", self.joint)
        self.samples = math.ceil(config.samples * config.batch_size / collectives.world_size())
        virtual = VirtualFacts(mined, self.triples) if config.lrc and config.beta else None
        self.virtual = virtual if virtual and len(virtual.fact) else None
        distils = config.kd and config.gamma and len(mined.rule)
        self.groundings = Groundings(mined, dataset, self.triples) if distils else None
        self.evidence: tuple[Tensor, ...] = ()

    def loss(self, batch: Tensor) -> Tensor:
        facts = self.facts(batch)
        with self.autocast:
            if self.groundings:
                encoded, loss = self.distil(self.groundings, facts)
            else:
                encoded = self.encode(facts)
                loss = self.label_loss(encoded, facts, self.judge(encoded, facts))
            if self.virtual:
                loss = loss + self.options.beta * self.long_range(self.virtual, encoded, facts)
        return loss

    def long_range(self, virtual: VirtualFacts, encoded: Encoded, facts: Tensor) -> Tensor:
        """(6), on a uniform sample of the batch's virtual facts."""
        counts = virtual.lists.counts[facts]
        entry = virtual.lists.pick(facts[sample(counts, self.samples)])
        chosen = virtual.fact[entry.clamp_(max=len(virtual.fact) - 1)]
        relation = self.joint.composite(
            encoded.relations, virtual.asked[chosen], virtual.body[chosen]
        )
        subject = encoded.entities.index_select(0, virtual.subject[chosen])
        logits = self.model.logits(encoded, self.model.backbone.ask(subject, relation, True))
        targets = virtual.questions.targets(chosen)
        losses = Likelihood(logits, self.softmax, virtual.end[chosen], targets).loss(
            self.config.smoothing
        )
        return self.scale * losses.mean() * (counts.sum() > 0)

    def distil(self, ground: Groundings, facts: Tensor) -> tuple[Encoded, Tensor]:
        """The label loss plus gamma times (10), which is summed over the negative paths.

        The term for the paths' own edges (section 3.3.3) is estimated from a sample of them.
        """
        row, path, valid = ground.lists.read(facts)
        negative, rule = ground.negative[path] & valid, ground.rule[path]
        trust = self.joint.rule_weights[rule] * ground.probability[path] * negative
        edges = F.pad(ground.edges[path].flatten(), (0, 1))  # padded, since there may be no path
        edge_trust = F.pad(trust.repeat_interleave(ground.edges.shape[1]), (0, 1)) * (edges >= 0)
        drawn = edges[sample(edge_trust, self.samples)].clamp_(min=0)

        encoded = self.encode(torch.cat([facts, drawn]))
        likelihood = self.judge(encoded, facts, (row, ground.end[path]))
        log_p = likelihood.log_pairs()
        p = log_p.exp().clamp(1e-7, 1 - 1e-7)
        negative_entropy = p * p.log() + (1 - p) * (-p).log1p()
        elbo = (self.options.entropy * negative_entropy * negative - trust * log_p).sum()
        elbo = (
            elbo - edge_trust.sum() * self.judge(encoded, drawn, auxiliary=True).log_answer().mean()
        )
        self.evidence = (
            rule,
            p.detach().where(negative, 1),
            ground.probability[path],
            valid,
            negative,
        )
        loss = self.label_loss(encoded, facts, likelihood)
        return encoded, loss + self.options.gamma * self.scale * elbo / len(facts)

    def after_backward(self) -> None:
        if self.evidence:
            m_step(self.joint.rule_weights, *self.evidence, config=self.options)

    def write(self, job: Job[JointConfig]) -> None:
        write_rule_table(job.out, self.rules, self.joint.rule_weights, job.inputs["data"])


def m_step(weights: Tensor, *evidence: Tensor, config: JointConfig) -> None:
    """(12), in place. A path's belief is 1 if it is positive, else the predictor's probability.

    As printed, (12) compares the belief with sigmoid(w * P), which is at least 1/2, so nearly all
    weights sink to 0. The logistic form moves logit(w) by the mean of belief - w instead.
    """
    rule, belief, probability, valid, negative = evidence
    literal, current = config.m_step == "literal", weights[rule]
    counted = (negative if literal else valid).float()
    error = belief - (torch.sigmoid(current * probability) if literal else current)
    sums, counts = (
        collectives.all_reduce_sum(torch.zeros_like(weights).index_add_(0, rule, x))
        for x in (error * counted, counted)
    )
    step = config.rule_lr * sums / counts.clamp(min=1)
    moved = (weights + step).clamp(0, 1) if literal else (weights.logit(1e-7) + step).sigmoid()
    weights.copy_(moved.where(counts > 0, weights))


def train(job: Job[JointConfig]) -> Values:
    dataset = Dataset.load(job.inputs["data"], job.runtime.device)
    mined = Mined.read(job.inputs["rl"], dataset.device)
    return fit(
        job,
        dataset,
        lambda: JointTask(job.config, restore(job.inputs["gnn"], dataset), dataset, mined),
    )
