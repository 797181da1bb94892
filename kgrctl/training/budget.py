"""Fit a run within its limits: divide its time, and refuse a graph that its memory cannot hold."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import UserError
from ..graph.dataset import Dataset
from ..inference.likelihood import MOST_QUERIES
from ..inference.ranking import CALIBRATION_SAMPLE
from ..pipeline.machine import free_memory
from ..pipeline.options import TrainingConfig
from ..runtime import LATE_LIBRARIES
from .schedule import State
from .task import Task

VALIDATION_SHARE = 0.06  # of the training time
# Of a time limit, the most that is set aside for calibration, and for all that follows training.
CALIBRATION_SHARE, CLOSING_SHARE = 0.2, 0.4
SMALLEST_SAMPLE, SMALLEST_CALIBRATION = 100, 32
COMPARISON = 2  # validations that the comparison with counting may cost
MARGIN = 1.3  # on every estimate of time
FITTING_SECONDS = 2e-4  # that fitting likelihoods takes for each query, besides its scoring
EXIT_SECONDS = 1.5  # to finish that fit, store the model and leave Python
BYTES_PER_TRIPLE = 220  # to index a graph and count in it, measured on 2 and 17 million triples


def check_memory(dataset: Dataset) -> None:
    needed, free = BYTES_PER_TRIPLE * len(dataset.train) + LATE_LIBRARIES, free_memory()
    if needed > free:
        raise UserError(
            f"Out of memory: training on {len(dataset.train):,} triples needs at least "
            f"{needed / 1e9:.2f} GB more, and {free / 1e9:.2f} GB are left. Raise --max-memory "
            "if you gave it, or train on a part of the graph with prep --keep."
        )


@dataclass(frozen=True)
class Budget:
    config: TrainingConfig
    dataset: Dataset
    task: Task

    def samples(self, state: State) -> tuple[int, int]:
        """The validation triples for each validation, and for calibration."""
        if state.sample:
            return state.sample, state.calibration_sample
        affordable = int(state.queries * VALIDATION_SHARE / self.task.scoring_cost)
        fewest = min(max(2**24 // len(self.dataset.train), 64), 2000)  # small graphs are cheap
        validation = min(2 * len(self.dataset.valid), max(affordable, SMALLEST_SAMPLE))
        return validation, min(max(2 * affordable, fewest), CALIBRATION_SAMPLE)

    def affords(self, state: State) -> bool:
        """Whether to validate now. Within a time limit, a slow validation happens less often."""
        cheap = state.validation_seconds <= 2 * VALIDATION_SHARE * state.seconds
        return cheap or not self.config.max_minutes or state.validation_seconds < EXIT_SECONDS

    def reserve(self, state: State) -> float:
        """The seconds to set aside for the last validation, and for all that follows it."""
        passes = 1 + (self.task.has_start and not state.history)
        work = passes * self.samples(state)[0] + self.task.tuning_queries
        seconds = MARGIN * work * self.query_seconds(state) + self.after_tuning(state)
        return min(seconds, CLOSING_SHARE * 60 * (self.config.max_minutes or 0))

    def after_tuning(self, state: State) -> float:
        """The seconds for tuning's validations, the comparison with counting, and calibration."""
        validation, calibration = self.samples(state)
        most = max(CALIBRATION_SHARE * 60 * (self.config.max_minutes or 0), EXIT_SECONDS)
        ranking = (
            MARGIN * validation * (self.task.tuning_passes + COMPARISON) * self.query_seconds(state)
        )
        return ranking + min(self._calibration_seconds(state, calibration), most)

    def calibration_sample(self, state: State, seconds: float) -> int:
        """The planned sample, or as much of it as there is time for."""
        size = state.calibration_sample
        while size > SMALLEST_CALIBRATION and self._calibration_seconds(state, size) > seconds:
            size = size * 7 // 8
        return size

    def query_seconds(self, state: State) -> float:
        """To rank one query: as measured or, until the first validation, as training suggests."""
        if state.history:
            passes = len(state.history) + self.task.has_start
            return state.validation_seconds / (passes * state.sample)
        return self.task.scoring_cost * state.seconds / max(state.queries, 1)

    def _calibration_seconds(self, state: State, size: int) -> float:
        dataset = self.dataset
        others = min(size // 2, MOST_QUERIES, 2 * dataset.entities * dataset.relations)
        queries = min(size, 2 * len(dataset.valid)) + 2 * others
        return MARGIN * queries * (self.query_seconds(state) + FITTING_SECONDS) + EXIT_SECONDS
