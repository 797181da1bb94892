"""Paths as arrays, and the rules that they instantiate."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from kgrctl.errors import UserError
from kgrctl.rules.reading import rule_table


class Paths(NamedTuple):
    """P paths of at most T steps, in the order of their queries. Unused places hold -1."""

    query: Tensor
    entities: Tensor  # [P, T + 1], from the subject on
    relations: Tensor  # [P, T]
    log_p: Tensor  # of the walk that the path came from, stays and loops included

    @classmethod
    def start(cls, subject: Tensor, steps: int) -> Paths:
        unused = subject.new_full((len(subject), steps), -1)
        every = torch.arange(len(subject), device=subject.device)
        return cls(every, torch.cat([subject[:, None], unused], 1), unused, (0 * every).float())

    @property
    def length(self) -> Tensor:
        return (self.relations >= 0).sum(1)

    @property
    def end(self) -> Tensor:
        return self.entities.gather(1, self.length[:, None])[:, 0]

    def take(self, rows: Tensor) -> Paths:
        return Paths(*(field[rows] for field in self))

    def extend(self, relation: Tensor, target: Tensor, log_p: Tensor) -> Paths:
        """Take a step. Coming back to an entity, or staying, cuts all since its first visit."""
        seen = self.entities == target[:, None]
        returns = seen.any(1, keepdim=True)
        length = torch.where(returns, seen.int().argmax(1, keepdim=True), self.length[:, None] + 1)
        place = torch.arange(self.entities.shape[1], device=target.device)
        entities = torch.where(place == length, target[:, None], self.entities)
        relations = torch.where((place[1:] == length) & ~returns, relation[:, None], self.relations)
        cut = entities.where(place <= length, -1), relations.where(place[1:] <= length, -1)
        return Paths(self.query, *cut, log_p)

    def distinct(self) -> Paths:
        """Without empty paths, and each path once, at its largest probability."""
        paths = self.take(self.length > 0)
        paths = paths.take(paths.log_p.argsort(descending=True, stable=True))
        group = group_rows(paths.query, *paths.entities.T[1:], *paths.relations.T)
        return paths.take(first_of_each(group))


def group_rows(*columns: Tensor) -> Tensor:
    """Number the distinct rows in lexicographic order. Values must be at least -1."""
    key, bound = torch.zeros_like(columns[0]), 1
    for column in columns if len(key) else ():
        size = int(column.max()) + 2
        if bound * size >= 2**63:
            key, bound = torch.unique(key, return_inverse=True)[1], len(key)
        key, bound = key * size + column + 1, bound * size
    return torch.unique(key, return_inverse=True)[1]


def first_of_each(group: Tensor) -> Tensor:
    rows = torch.arange(len(group), device=group.device)
    first = torch.full_like(group, len(group)).scatter_reduce_(0, group, rows, "amin")
    return first[first < len(group)]


def rule_keys(asked: Tensor, relations_PT: Tensor, kinds: int) -> Tensor:
    """One integer for each (query relation, relation sequence), out of `kinds` relations."""
    if (kinds + 1) ** (relations_PT.shape[1] + 1) >= 2**63:
        raise UserError(f"With {kinds // 2:,} relations, --steps must be smaller.")
    for column in relations_PT.T:
        asked = asked * (kinds + 1) + column + 1
    return asked


class Rules(NamedTuple):
    """The rules behind mined paths, sorted by key."""

    head: Tensor
    body: Tensor  # [rules, T]
    support: Tensor  # paths that follow the rule
    positives: Tensor  # those that end at a training answer
    prior: Tensor  # one number: the precision that is assumed before any path is seen

    @classmethod
    def tally(
        cls, asked: Tensor, paths: Paths, positive: Tensor, prior: float | None = None
    ) -> tuple[Rules, Tensor]:
        """Also returns each path's rule. The prior defaults to the precision of all paths."""
        rule = group_rows(asked, *paths.relations.T)
        first = first_of_each(rule)
        support, hits = (torch.bincount(x, minlength=len(first)) for x in (rule, rule[positive]))
        assumed = torch.tensor(prior or (int(positive.sum()) + 1) / (len(positive) + 2))
        return cls(
            asked[first], paths.relations[first], support, hits, assumed.to(asked.device)
        ), rule

    @property
    def precision(self) -> Tensor:
        """Smoothed, and each rule's first weight."""
        return (self.positives + 2 * self.prior) / (self.support + 2)

    def table(self, weights: Tensor, names: pl.Series) -> pl.DataFrame:
        """With names, best supported first."""
        figures = {"weight": weights, "support": self.support, "positives": self.positives}
        return rule_table(names, self.head, self.body, **figures).sort(
            "positives", "weight", descending=True, maintain_order=True
        )


class RuleWeights:
    """Looks up the weights of paths. A rule never mined gets the prior."""

    def __init__(self, rules: Rules, kinds: int) -> None:
        self.kinds = kinds
        beyond = rules.head.new_full((1,), 2**63 - 1)
        self.keys = torch.cat([rule_keys(rules.head, rules.body, kinds), beyond])
        self.weights = torch.cat([rules.precision, rules.prior[None]])

    def __call__(self, asked: Tensor, paths: Paths) -> Tensor:
        keys = rule_keys(asked, paths.relations, self.kinds)
        place = torch.searchsorted(self.keys, keys)
        return self.weights[place.where(self.keys[place] == keys, -1)]
