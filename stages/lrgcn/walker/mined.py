"""The paths mined for directed training triples. The walker's artifact keeps them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch
from loguru import logger
from torch import Tensor

from kgrctl.graph.adjacency import shuffled
from kgrctl.pipeline.progress import bar, clock
from kgrctl.scoring import read_tensors, write_tensors
from kgrctl.store import Artifact
from kgrctl.training import collectives

from .paths import Paths, Rules
from .policy import Policy, Queries
from .search import beam_search

PATHS, RULES = "paths.h5", "rules.h5"


@dataclass(frozen=True)
class Mined:
    paths: Paths  # `query` is the directed training triple, whose own edge was hidden
    rule: Tensor  # of each path
    rules: Rules

    @classmethod
    def mine(cls, policy: Policy, deadline: float = math.inf) -> Mined:
        """The triples are taken in a random order, until the `clock` passes the deadline."""
        triples, found = policy.dataset.directed(policy.dataset.train), []
        size = 4096 if triples.is_cuda else 512
        chosen = shuffled(len(triples))[: policy.config.mined].to(triples.device)
        with bar("Mining paths") as report:
            for done, rows in enumerate(chosen.split(size)):
                if done and collectives.all_reduce_max(clock() > deadline)[0]:
                    message = "Within --max-minutes, paths were mined for {:,} of {:,} triples"
                    logger.info(message, done * size, len(chosen))
                    break
                queries = Queries(*triples[rows].unbind(1))
                paths = beam_search(policy.eval(), queries, policy.config.paths).distinct()
                found.append(paths._replace(query=rows[paths.query]))
                report(done * size / len(chosen), done * size)
        paths = Paths(*map(torch.cat, zip(*found, strict=True)))
        paths = paths.take(paths.query.argsort(stable=True))
        _, asked, answer = triples[paths.query].unbind(1)
        rules, rule = Rules.tally(asked, paths, paths.end == answer, policy.config.rule_prior)
        return cls(paths, rule, rules)

    def write(self, folder: Path) -> None:
        for name, tensors in (
            (PATHS, self.paths._asdict() | {"rule": self.rule}),
            (RULES, self.rules._asdict()),
        ):
            write_tensors(
                folder / name,
                {k: t if t.is_floating_point() else t.int() for k, t in tensors.items()},
            )

    @classmethod
    def read(cls, walker: Artifact, device: torch.device) -> Mined:
        tensors = _read(walker.path / PATHS, device)
        rule = tensors.pop("rule")
        return cls(Paths(**tensors), rule, read_rules(walker, device))


def read_rules(walker: Artifact, device: torch.device) -> Rules:
    return Rules(**_read(walker.path / RULES, device))


def write_rule_table(folder: Path, rules: Rules, weights: Tensor, data: Artifact) -> None:
    names = pl.read_ipc(data.path / "relations.arrow")["name"]
    rules.table(weights, names).write_ipc(folder / "rules.arrow", compression="zstd")


def _read(path: Path, device: torch.device) -> dict[str, Tensor]:
    tensors = read_tensors(path).items()
    return {k: t.to(device) if t.is_floating_point() else t.to(device).long() for k, t in tensors}
