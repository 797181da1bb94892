"""What a method gives the training loop."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..graph.adjacency import index_type, shuffled
from ..inference.scoring import Scorer
from ..pipeline.stage import Job, Values


class Task(ABC):
    """A model and its examples. Everything that it learns is in `model.state_dict()`."""

    model: nn.Module
    examples: int
    scoring_cost = 0.3  # the time to rank one query, over the time to train on one
    # Whether a GPU may record a step and replay it. `loss` and `after_backward` must then take all
    # their sizes from `graph.padding`, read nothing back, and keep all their state in tensors.
    replayable = False
    has_start = False  # whether the first weights are a model, to be kept unless training beats it
    muon = 0.0  # the rate of orthogonalised steps for `matrices`, relative to Adam's
    tuning_passes = 0  # how many validations `tune` may run
    tuning_queries = 0.0  # the time for the rest of `tune`, as a number of ranked queries
    deadline = math.inf  # the `clock` by which that should end; the loop sets it

    @abstractmethod
    def loss(self, batch: Tensor) -> Tensor:
        """The mean loss of the examples at these indices.

        They may be one rank's share of a batch, or one piece of a batch that did not fit.
        """

    @abstractmethod
    def scorer(self) -> Scorer:
        """The model as it is now. It is in evaluation mode and without gradients."""

    def order(self, epoch: int, seed: int) -> Tensor:
        """An epoch's examples, in the order in which they are batched."""
        return shuffled(self.examples, seed, index_type(self.examples))

    def matrices(self) -> list[nn.Parameter]:
        """Hidden weights whose last two axes are a linear map."""
        return []

    def after_backward(self) -> None:  # noqa: B027
        """Update whatever is not learnt by gradient."""

    def statistics(self) -> dict[str, float]:
        """Figures for the history, covering the steps since the last call."""
        return {}

    def tune(self, validate: Callable[[], float]) -> Values:
        """Choose inference settings for the best weights; return results to add or replace."""
        return {}

    def write(self, job: Job[Any]) -> None:  # noqa: B027
        """Store any files besides the weights and the history."""
