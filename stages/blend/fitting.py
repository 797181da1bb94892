"""Fit a blend's weights to the candidates that its parts put first on validation queries."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.graph.adjacency import Answers
from kgrctl.graph.grouped import place_in_query
from kgrctl.inference import likelihood
from kgrctl.inference.batches import in_batches
from kgrctl.inference.counting import backed
from kgrctl.inference.engine import Engine
from kgrctl.inference.fallback import compare_with_counting
from kgrctl.pipeline.progress import bar
from kgrctl.ranking import CALIBRATION_SAMPLE, Ranks, rank
from kgrctl.scoring import WEIGHTS, Card, Scorer, Scores, write_curve, write_tensors
from kgrctl.stage import Job, Values, graphs_of

from . import BlendConfig
from .scorer import Blend, load_parts, opinion

RIVALS = 24  # wrong answers that each part puts forward
FOLDS = 4
TIES = (30.0, 5.0)  # how strongly a relation's own weights may be tied to the shared ones
GRAPHS = ["own", "same entities", "same relations"]  # its own weights go by relations


class Examples(NamedTuple):
    """For each validation triple, the wrong answers that the parts favour."""

    scores: Tensor  # [triples, candidates, parts], less the answer's
    rival: Tensor  # [triples, candidates]: false for repeats and known answers
    relation: Tensor
    close: Tensor  # whether some part puts the answer among its rivals

    def take(self, rows: Tensor) -> Examples:
        return Examples(*(field[rows] for field in self))

    def margins(self, weights_RP: Tensor) -> Tensor:
        mixed = (self.scores * weights_RP.index_select(0, self.relation)[:, None]).sum(2)
        return mixed.masked_fill(~self.rival, -torch.inf)

    def reciprocal(self, weights_RP: Tensor) -> Tensor:
        margins = self.margins(weights_RP)
        return Ranks((margins > 0).sum(1), (margins == 0).sum(1) + 1).reciprocal


def blend(job: Job[BlendConfig]) -> Values:
    models, dataset = job.all("model"), Dataset.load(job.inputs["data"], job.runtime.device)
    if len(models) < 2:
        raise UserError("A blend needs two or more models: --model A --model B.")
    if not len(dataset.valid):
        raise UserError("The dataset has no validation triples to fit a blend on.")
    parts, kinds = load_parts(models, dataset, job.runtime), 2 * dataset.relations
    triples = dataset.shuffled_valid()[: job.config.sample]
    examples = gather(list(parts.values()), triples, dataset)
    # A triple's two directions, and its mirror, share a fold.
    fold = (triples[:, 0] + triples[:, 2]).cpu() % FOLDS
    weights, form = choose(examples, fold, kinds, job.config.per_relation)
    scorer = Blend(parts, weights.to(dataset.device))
    sample = triples[:CALIBRATION_SAMPLE]
    mrr = rank(scorer, sample, dataset.fitting_answers).metrics()["mrr"]
    compared = compare_with_counting(scorer, dataset, sample, mrr, job.config.fallback)
    engine = Engine(backed(scorer, dataset, compared), dataset)
    curve = likelihood.fit(engine, min(job.config.sample, CALIBRATION_SAMPLE))
    write_tensors(job.out / WEIGHTS, {"weights": weights})
    write_curve(job.out, curve)
    Card.of(dataset, []).write(job.out)
    shares = F.normalize(weights, p=1)[examples.relation].mean(0).tolist()
    return {
        "valid_mrr": mrr,
        "valid_queries": len(sample),
        **compared,
        "form": form,
        "weights": {model.id: share for model, share in zip(models, shares, strict=True)},
        "graphs": next((x for x in GRAPHS if x in map(graphs_of, models)), GRAPHS[-1]),
        **(
            {"reads_attributes": True}
            if any("reads_attributes" in x.results for x in models)
            else {}
        ),
        **job.runtime.report(),
    }


def gather(parts: list[Scorer], triples: Tensor, dataset: Dataset) -> Examples:
    size, found = min(256, *(part.batch_size for part in parts)), []
    with bar("Scoring") as report:
        for batch, scores in in_batches(parts, triples[:, :2], size, report):
            examples = _examples(
                list(map(opinion, scores)), triples[batch], dataset.fitting_answers
            )
            found.append([field.cpu() for field in examples])
    return Examples(*map(torch.cat, zip(*found, strict=True)))


def _examples(parts: list[Scores], triples: Tensor, known: Answers) -> Examples:
    subject, relation, answer = triples.T.contiguous()
    every = torch.arange(len(triples), device=triples.device)[:, None]
    own = torch.stack([part.at(every, answer[:, None]) for part in parts], 2)
    filtered, favoured = known.lookup(subject, relation), []
    for part in parts:
        part.exclude(*filtered)
        query, entity = part.top(RIVALS)
        places = query, place_in_query(query)  # the answer, being excluded, fills what is left
        favoured.append(answer[:, None].repeat(1, RIVALS).index_put_(places, entity))
    last = torch.stack(
        [part.at(every, best[:, -1:]) for part, best in zip(parts, favoured, strict=True)], 2
    )
    entity = torch.cat(favoured, 1).sort().values
    values = torch.stack([part.at(every, entity) for part in parts], 2) - own
    rival = values[:, :, 0].isfinite() & (entity != F.pad(entity, (1, -1), value=-1))
    return Examples(values.nan_to_num(neginf=0), rival, relation, (last < own).any(2)[:, 0])


def choose(
    examples: Examples, fold: Tensor, kinds: int, per_relation: bool | None
) -> tuple[Tensor, str]:
    """The weights [R, parts] of the form that does best on the folds it was not fitted to.

    One part alone must beat the shared weights clearly, since the best of several is partly luck.
    """

    def tried(tie: float | None) -> Tensor:
        found = torch.zeros(len(fold), dtype=torch.float64)
        for held_out in (fold == k for k in range(FOLDS)):
            weights = fit(examples.take(~held_out), kinds, tie)
            found[held_out] = examples.take(held_out).reciprocal(weights)
        return found

    ties = [None] * (not per_relation) + list(TIES) * (per_relation is not False)
    results = {tie: tried(tie) for tie in ties}
    tie = max(ties, key=lambda tie: float(results[tie].mean()))
    alone = [row.expand(kinds, -1) for row in torch.eye(examples.scores.shape[2])]
    single = max(alone, key=lambda weights: float(examples.reciprocal(weights).mean()))
    gain = examples.reciprocal(single) - results[tie]
    if not per_relation and gain.mean() > 2 * (gain.var(correction=0) / len(gain)).sqrt():
        return single.contiguous(), "one part"
    return fit(examples, kinds, tie), "shared" if tie is None else "per relation"


def fit(examples: Examples, kinds: int, tie: float | None) -> Tensor:
    """Positive weights, by cross-entropy. Hopeless queries would only ask for flat scores."""
    examples, parts = examples.take(examples.close), examples.scores.shape[2]
    shared, own = (torch.zeros(shape, requires_grad=True) for shape in (parts, (kinds, parts)))
    search = torch.optim.LBFGS([shared, own], max_iter=30, line_search_fn="strong_wolfe")

    def weights() -> Tensor:
        return (shared + own * (tie is not None)).clamp(-15, 8).exp() / parts

    def loss() -> Tensor:
        search.zero_grad()
        surprise = F.pad(examples.margins(weights()), (1, 0)).logsumexp(1).sum()
        penalty = 0.1 * shared.square().sum() + (tie or 0) * own.square().sum()
        total = (surprise + penalty) / (len(examples.relation) + 1)
        total.backward()
        return total

    search.step(loss)
    return weights().detach()
