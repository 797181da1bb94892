"""Turn scores into probabilities that hold on validation data.

A candidate's *odds* are the log-odds of its softmax share among the query's candidates. A rising
curve, fitted to the best candidates of validation queries, maps odds to the chance that the
candidate is a missing answer, given that the query has one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

CANDIDATES = 10  # of each validation query, to fit on
HOPELESS = -1e3  # the odds that stand in for a candidate that a query lacks
BINS = 10  # for the calibration error


class Guesses(NamedTuple):
    """Each query's best candidates, [queries, k]."""

    odds: Tensor
    correct: Tensor


def odds(scores_BK: Tensor, total_B1: Tensor) -> Tensor:
    """`total` is the log-sum-exp of the candidates' scores, these included."""
    log_share = scores_BK.double() - total_B1.double()
    return (log_share - torch.log((-torch.expm1(log_share)).clamp(min=1e-7))).clamp(-1e3, 1e3)


class Curve(NamedTuple):
    odds: list[float]
    probability: list[float]
    likelihood: dict[str, NDArray] | None = None  # the weights of `likelihood.Likelihood`

    @classmethod
    def fit(cls, guesses: Guesses, unfiltered: bool = False) -> Curve:
        """Isotonic regression over bins, each of which holds enough guesses to trust.

        `unfiltered` says that test triples are among the guesses, as wrong ones. Beside one
        validation answer they are as common as a second, so that many wrong guesses are dropped.
        """
        x, order = guesses.odds.flatten().sort(descending=True)
        y = guesses.correct.flatten()[order].double()
        second = guesses.correct & (guesses.correct.sum(1, keepdim=True) > 1) & unfiltered
        z = second.flatten()[order]
        size = max(5, int(len(guesses.odds) ** 0.5))
        blocks: list[np.ndarray] = []  # the sums of odds and of hits, and the count
        for xs, ys, zs in zip(x.split(size), y.split(size), z.split(size), strict=True):
            count = max(len(xs) - int(zs.sum()), float(ys.sum()))
            block = np.array([float(xs.mean()) * count, float(ys.sum()), count])
            while blocks and (
                blocks[-1][1] / blocks[-1][2] <= block[1] / block[2]
                or blocks[-1][0] / blocks[-1][2] <= block[0] / block[2]
            ):
                block += blocks.pop()
            blocks.append(block)
        sums, hits, counts = np.array(blocks[::-1]).T
        # Half a guess each way keeps a small sample from promising certainty.
        smoothed = np.maximum.accumulate((hits + 0.5) / (counts + 1))
        return cls((sums / counts).round(5).tolist(), smoothed.round(6).tolist())

    def __call__(self, odds: Tensor) -> Tensor:
        """Linear between the knots. Below the first, it falls with the odds."""
        x = odds.cpu().numpy()
        fade = np.exp(np.minimum(x - self.odds[0], 0))
        return torch.from_numpy(np.interp(x, self.odds, self.probability) * fade)

    def reliability(self, guesses: Guesses) -> pl.DataFrame:
        """Each query's top candidate, in equal-width bins: what was promised, and what held."""
        top = {"promised": self(guesses.odds[:, 0]), "correct": guesses.correct[:, 0].double()}
        table = pl.DataFrame({name: column.numpy() for name, column in top.items()})
        bins = table.group_by(bin=(pl.col("promised") * BINS).floor())
        return bins.agg(pl.col(list(top)).mean(), queries=pl.len()).sort("bin").drop("bin")

    def error(self, guesses: Guesses) -> float:
        """The expected calibration error."""
        promised, correct, queries = self.reliability(guesses).to_numpy().T
        return float(np.average(abs(promised - correct), weights=queries))
