"""The evaluation stage."""

from __future__ import annotations

import polars as pl
import torch
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.graph.adjacency import invert, shuffled
from kgrctl.graph.types import Types
from kgrctl.inference.counting import AnswerCounts, Backed
from kgrctl.inference.seen import seen_by
from kgrctl.pipeline.progress import bar, clock, compiling
from kgrctl.ranking import RANKS, RELIABILITY, rank
from kgrctl.rules.baseline import RuleScorer
from kgrctl.scoring import load_scorer, read_curve
from kgrctl.stage import Job, Values
from kgrctl.training import collectives

from . import EvalConfig


def evaluate(job: Job[EvalConfig]) -> Values:
    config, data = job.config, job.inputs["data"]
    unseen = config.split == "test" and "ind_entities" in data.results
    dataset = Dataset.load(data, job.runtime.device, unseen=unseen)
    stored = torch.cat([dataset.valid, dataset.test]) if unseen else getattr(dataset, config.split)
    model, types = job.inputs["model"], dataset.types if config.typed else None
    if config.typed and not types:
        raise UserError("The dataset has no types. Give prep a node table: --nodes FILE")
    scorer, held_out = load_scorer(model, dataset, job.runtime), len(stored)
    stored = stored[~seen_by(model, dataset, stored)]
    if not len(stored):
        why = " that the model was not trained on" * bool(held_out)
        raise UserError(f"The dataset has no {config.split} triples{why}.")
    trained_on = held_out - len(stored)
    if config.sample:
        stored = stored[shuffled(len(stored))[: config.sample].sort().values]
    triples, half = dataset.directed(stored), len(stored)
    known = dataset.known_answers if config.filter_test else dataset.fitting_answers
    if dataset.device.type == "cuda":  # compile outside the timing
        with compiling():
            rank(scorer, triples[: scorer.batch_size], known, config.batch_size)
    with bar("Ranking") as report:
        start = clock()
        ranks = rank(
            scorer, triples, known, config.batch_size, report, dataset.answers(stored), types
        )
        seconds = clock() - start

    help_given = {}
    if isinstance(scorer, Backed):
        alone = rank(scorer.model, triples, known, config.batch_size, types=types).metrics()
        help_given = {"counting_weight": model.results["counting_weight"], "unaided": alone}
    simple = {"counting": AnswerCounts(dataset), "rules": RuleScorer(dataset)}
    baselines = {
        name: rank(each, triples, known, types=types).metrics() for name, each in simple.items()
    }
    assert ranks.guesses
    curve = read_curve(model)
    columns = {
        name: getattr(ranks, name).numpy() for name in ("rank", "reciprocal", "better", "tied")
    }
    table = pl.DataFrame({"asked": ["tail"] * half + ["head"] * half, **columns})
    if collectives.rank() == 0:
        dataset.named(stored.repeat(2, 1)).hstack(table).write_ipc(job.out / RANKS)
        curve.reliability(ranks.guesses).write_ipc(job.out / RELIABILITY)
    return {
        **ranks.metrics(),
        "queries": len(triples),
        "queries_per_s": ranks.distinct / seconds,
        "calibration_error": curve.error(ranks.guesses),
        "trained_on": trained_on,
        **({"ruled_out": _ruled_out(types, dataset, triples)} if types else {}),
        **help_given,
        "tail": ranks[:half].metrics(),
        "head": ranks[half:].metrics(),
        "baseline": baselines["counting"],
        "baselines": baselines,
        "protocol": {
            "split": "ind_valid and ind_test" if unseen else config.split,
            "sample": config.sample,
            "graph": "ind_train" if unseen else "train",
            "directions": "both",
            "candidates": "entities of a possible type" if types else "all entities",
            "filter": "train, valid and test" if config.filter_test else "train and valid",
            "ties": "expected value",
            "baseline": "counts each relation's answers",
        },
        **job.runtime.report(),
    }


def _ruled_out(types: Types, dataset: Dataset, triples: Tensor) -> int:
    """The true answers whose types count as impossible."""
    return int((~types.may_hold(triples[:, 2], invert(triples[:, 1], dataset.relations))).sum())
