"""The chance that a fact is true, allowing that its query may lack nothing.

To a first approximation it is the query's need (see `gaps`) times the answer's softmax share. A
small network corrects that from further counts. It is fitted to the best answers of two samples
of queries: those with a validation answer, and all the others, each weighted by how many queries
it stands for. Validation holds only a share of the missing facts, and the fit allows for that.

A whole triple can be asked from both ends. A second network joins the two opinions.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import reverse
from ..graph.dataset import Dataset
from ..graph.grouped import place_in_query
from .calibration import CANDIDATES, HOPELESS, Curve, Guesses
from .engine import Engine, Found
from .gaps import MISSING_PER_VALID, Gaps, incompleteness, spread_sample

ANSWERS = 20  # of each query, to fit on
MOST_QUERIES = 4000  # without a validation answer; and again, of answers asked from their other end
HIDDEN, PENALTY, STEPS = 8, 2.0, 80
NO_ROOM = 0.002  # with less room than this, a fact is more likely false than true
CERTAIN = 0.99  # no sample of validation triples can support more


@dataclass(frozen=True)
class Likelihood:
    one_end: dict[str, Tensor]
    both_ends: dict[str, Tensor]
    gaps: Gaps

    @classmethod
    def of(cls, stored: dict[str, NDArray], gaps: Gaps) -> Likelihood:
        networks: dict[str, dict[str, Tensor]] = {"one_end": {}, "both_ends": {}}
        for key, array in stored.items():
            network, _, name = key.partition("/")
            networks[network][name] = torch.from_numpy(array)
        return cls(**networks, gaps=gaps)

    def of_answers(self, triples: Tensor, found: Found) -> Tensor:
        """For directed triples, from the one query that found each."""
        return _chance(_one_end(self.one_end, _features(self.gaps, triples, found)))

    def of_facts(self, directed: Tensor, found: Found) -> Tensor:
        """For triples followed by each one read backwards, from both ends."""
        logits = _one_end(self.one_end, _features(self.gaps, directed, found))
        return _chance(_both_ends(self.both_ends, _opinions(logits.view(2, -1))))


def _chance(logits: Tensor) -> Tensor:
    return CERTAIN * logits.double().sigmoid()


def _features(gaps: Gaps, triples: Tensor, found: Found) -> Tensor:
    """The logs of the share, the need and the room for the fact; then others. A known fact does
    not count. There is no room if either end lacks nothing, or for an entity's own sister."""
    (subject, relation, answer), hidden = triples.T.cpu().numpy(), found.known.long().numpy()
    queries = subject * gaps.kinds + relation
    back = answer * gaps.kinds + (relation + gaps.kinds // 2) % gaps.kinds
    counts = gaps.degree[subject], gaps.degree[answer], gaps.count(queries), gaps.count(back)
    need, other_need = gaps.need(queries, hidden), gaps.need(back, hidden)
    room = np.minimum(need, other_need).clip(
        max=np.where(subject == answer, gaps.reflexive[relation], 1)
    )
    columns = [
        F.logsigmoid(found.odds).clamp(min=-30).numpy(),
        np.log(need),
        np.log(room),
        np.log(other_need),
        np.log(gaps.incomplete[relation]),
        found.odds.clamp(min=-30).numpy(),
        found.lift.clamp(-30, 50).numpy(),
        *(np.log1p(count - hidden) for count in counts),
    ]
    return torch.from_numpy(np.stack(columns, 1)).float()


def _correction(w: dict[str, Tensor], features: Tensor) -> Tensor:
    x = (features - w["centre"]) / w["spread"]
    return x @ w["linear"] + torch.tanh(x @ w["inner"] + w["inner_bias"]) @ w["outer"] + w["bias"]


def _one_end(w: dict[str, Tensor], features: Tensor) -> Tensor:
    logits = features[:, 0] + features[:, 1] + _correction(w, features)
    # Without this ceiling on the odds, a fit could not rule out what its sample never showed.
    return -torch.logaddexp(-logits, -2 * (features[:, 2] - math.log(NO_ROOM)))


def _opinions(logits_2M: Tensor) -> Tensor:
    """The log-odds of the mean of a fact's two chances; then each, as log-odds and as a chance."""
    ends = logits_2M.clamp(-30, 8).sort(0).values
    mean = torch.logit(ends.sigmoid().mean(0))
    return torch.stack([mean, *ends.clamp(min=-7), *ends.sigmoid()], 1)


def _both_ends(w: dict[str, Tensor], opinions: Tensor) -> Tensor:
    return opinions[:, 0] + _correction(w, opinions.clamp(min=-7))


class Queries:
    """All that a fit needs to count in the whole graph: the queries that it may draw from."""

    def __init__(self, dataset: Dataset) -> None:
        self.gaps = gaps = Gaps(
            dataset.train.cpu().numpy(), dataset.entities, incompleteness(dataset)
        )
        valid = dataset.shuffled_valid().cpu().numpy()
        self.of_valid = valid[:, 0] * gaps.kinds + valid[:, 1]
        self.lacking, self.sizes = np.unique(self.of_valid, return_counts=True)
        self.pool, self.weight, self.worth = gaps.pool(self.lacking)

    def with_answers(self, sample: int) -> tuple[NDArray, NDArray]:
        """Those of the first validation triples, and how many queries each stands for."""
        asked = np.unique(self.of_valid[:sample])
        sizes = self.sizes[self.lacking.searchsorted(asked)]
        return asked, 1 / (1 - (1 - min(sample / len(self.of_valid), 1)) ** sizes)

    def others(self, size: int) -> tuple[NDArray, NDArray]:
        """A sample of those without a validation answer, and how many each stands for."""
        chosen, factor = spread_sample(self.worth, self.pool % self.gaps.kinds, size)
        return self.pool[chosen], self.weight[chosen] * factor


def fit(engine: Engine, sample: int, queries: Queries | None = None) -> Curve:
    """Fit probabilities and likelihoods on `sample` directed validation triples, and as many
    other queries. Test triples take no part, so they count as wrong answers unless allowed for."""
    dataset, queries = engine.dataset, queries or Queries(engine.dataset)
    gaps, missing, size = (
        queries.gaps,
        dataset.answers(dataset.valid),
        min(sample // 2 + 1, MOST_QUERIES),
    )
    (asked, asked_for), (others, stands_for) = queries.with_answers(sample), queries.others(size)
    subject, relation = map(torch.from_numpy, np.divmod(np.append(asked, others), gaps.kinds))
    found = engine.best(subject, relation, ANSWERS)
    triples = torch.stack([subject[found.query], relation[found.query], found.entity], 1)
    true = missing.contains(*triples.to(dataset.device).T).cpu()
    weight = torch.from_numpy(np.append(asked_for, stands_for)).float()[found.query]

    one_end = _fit(_one_end, features := _features(gaps, triples, found), true, weight)
    forward = _one_end(one_end, features)
    # The other end is asked for some: mostly for the true answers, which are few, and their likes.
    worth = (weight * forward.sigmoid().clamp(1e-9, 0.3).where(~true, 0.5)).double().numpy()
    drawn = spread_sample(worth, true.numpy(), size)
    rows, factor = map(torch.from_numpy, drawn)
    back = reverse(triples[rows], dataset.relations)
    backward = _one_end(one_end, _features(gaps, back, engine.judge(back)))
    opinions = _opinions(torch.stack([forward[rows], backward]))
    both_ends = _fit(_both_ends, opinions, true[rows], weight[rows] * factor.float())
    networks = {"one_end": one_end, "both_ends": both_ends}
    stored = {f"{k}/{name}": w.numpy() for k, own in networks.items() for name, w in own.items()}
    return Curve.fit(_guesses(found, true, len(asked)), unfiltered=True)._replace(likelihood=stored)


def _guesses(found: Found, true: Tensor, queries: int) -> Guesses:
    """The best answers of the first queries. One that has too few is filled with hopeless ones."""
    place = place_in_query(found.query)
    wanted = (found.query < queries) & (place < CANDIDATES)
    odds = torch.full((queries, CANDIDATES), HOPELESS, dtype=torch.float64)
    correct, cells = odds > 0, (found.query[wanted], place[wanted])
    odds[cells], correct[cells] = found.odds[wanted], true[wanted]
    return Guesses(odds, correct)


@torch.enable_grad()
def _fit(
    network: Callable[[dict[str, Tensor], Tensor], Tensor],
    features: Tensor,
    true: Tensor,
    weight: Tensor,
) -> dict[str, Tensor]:
    """Maximum likelihood, where a missing fact is a validation triple only by a known chance.

    The penalty keeps the correction small if the sample is.
    """
    # A single query should not wait for this import. torch's optimisers would take a second more.
    from scipy.optimize import minimize

    scale = {"centre": features.mean(0), "spread": features.std(0, correction=0) + 0.1}
    draw, width = torch.Generator().manual_seed(0), features.shape[1]
    weights = {
        "linear": torch.zeros(width),
        "bias": torch.zeros(()),
        "inner": 0.3 * torch.randn(width, HIDDEN, generator=draw),
        "inner_bias": torch.randn(HIDDEN, generator=draw),
        "outer": 0.1 * torch.randn(HIDDEN, generator=draw),
    }
    evidence = float(true.sum()) + 1
    weight = weight * evidence / float((weight * true).sum() + weight.min())
    unseen = math.log(1 - 1 / MISSING_PER_VALID)

    def named(vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([w.numel() for w in weights.values()])
        return {k: part.view_as(w) for (k, w), part in zip(weights.items(), parts, strict=True)}

    def loss(values: NDArray) -> tuple[float, NDArray]:
        tried = named(vector := torch.tensor(values, dtype=torch.float32, requires_grad=True))
        z = network(tried | scale, features)
        surprise = F.softplus(z) - torch.where(true, z, F.softplus(z + unseen))
        sizes = (w.square().sum() * (0.02 if "bias" in k else 1) for k, w in tried.items())
        total = ((weight * surprise).sum() + PENALTY * sum(sizes)) / evidence
        return total.item(), torch.autograd.grad(total, vector)[0].double().numpy()

    start = torch.cat([w.flatten() for w in weights.values()]).double().numpy()
    limits = {"maxiter": STEPS, "maxfun": STEPS * 5 // 4, "maxcor": 30}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
    return named(torch.tensor(found.x, dtype=torch.float32)) | scale
