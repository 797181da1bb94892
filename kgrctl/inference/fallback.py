"""Back a weak model with the counting baseline, so that it never answers worse than that."""

from __future__ import annotations

import torch
from loguru import logger
from torch import Tensor

from ..graph.dataset import Dataset
from ..pipeline.stage import Values
from .batches import in_batches
from .counting import COUNTS_ALONE, AnswerCounts, with_counting
from .ranking import Ranks, rank
from .scoring import Scorer

WEIGHTS = (0.0, 0.5, 2.0, 8.0)
CAUTION = 1.5  # standard errors by which a sample must favour anything over counting


def compare_with_counting(
    scorer: Scorer, dataset: Dataset, sample: Tensor, mrr: float, fall_back: bool
) -> Values:
    """Results to add, given the model's MRR on a sample of the directed validation triples."""
    counts, known = AnswerCounts(dataset), dataset.fitting_answers
    baseline = rank(counts, sample, known).reciprocal
    results: Values = {"baseline_mrr": float(baseline.mean())}
    # A sample's error shrinks to nothing as it comes to hold every validation triple.
    doubt = CAUTION * (1 / len(sample) - 0.5 / len(dataset.valid)) ** 0.5
    if not fall_back or mrr >= results["baseline_mrr"] + doubt:  # no spread exceeds 1
        return results
    found: dict[float, list[Tensor]] = {weight: [] for weight in WEIGHTS}
    for batch, (model, counted) in in_batches([scorer, counts], sample[:, :2]):
        for weight, parts in found.items():
            scores = with_counting(model, counted, weight)
            query = torch.arange(len(scores), device=sample.device)
            answers = known.lookup(sample[batch, 0], sample[batch, 1])
            parts.append(Ranks.among(scores, query, sample[batch, 2], answers).reciprocal.cpu())
    gains = {weight: torch.cat(parts) - baseline for weight, parts in found.items()}
    safe = [w for w, gain in gains.items() if gain.mean() >= doubt * gain.std(correction=0)]
    if 0 in safe:
        return results
    best = max(safe, key=lambda weight: float(gains[weight].mean()), default=None)
    logger.warning(
        "The model validates at MRR {:.3f}, and counting at {:.3f}, so it answers with {}. "
        "More training on this graph may help.",
        mrr,
        results["baseline_mrr"],
        "the help of counting" if best else "counting alone",
    )
    gain = float(gains[best].mean()) if best else 0
    backed = {"valid_mrr": results["baseline_mrr"] + gain, "unaided_mrr": mrr}
    return results | backed | {"counting_weight": best or COUNTS_ALONE}
