"""How far a run has come, and what follows from that: learning rate, validation, the end."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ..pipeline.options import TrainingConfig

LEAST_SHARE = 0.15  # of a time limit, which training gets even if loading took nearly all of it
WIND_DOWN = 0.2  # after a plateau, a cooling run goes on for this share of its steps so far


@dataclass
class State:
    """All of a run's progress that is not a tensor. A checkpoint stores it as JSON."""

    step: int = 0
    queries: int = 0
    seconds: float = 0.0  # training and validation
    validation_seconds: float = 0.0
    setup: float = 0.0  # seconds that the command took before training
    reserve: float = 0.0  # seconds set aside for the last validation, and for what follows it
    checks: int = 0  # evenly spaced marks passed
    sample: int = 0  # validation triples, fixed at the first validation
    calibration_sample: int = 0  # likewise; small validation sets do not limit it
    best_mrr: float = -1.0
    start_mrr: float = -1.0  # that of the first weights, if they are a model
    stale: int = 0  # validations since the best
    plateau: int = 0  # the step at which patience ran out, or 0
    pieces: int = 1  # into which a batch is cut, to fit in memory
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    config: TrainingConfig
    steps_per_epoch: int

    def fraction(self, state: State) -> float:
        """The share of the run that is done, by whichever limit is nearer."""
        steps = math.ceil(self.config.epochs * self.steps_per_epoch)
        done = state.step / steps if steps else 1.0
        if self.config.max_minutes:
            next_step = (state.seconds - state.validation_seconds) / max(state.step, 1)
            limit = 60 * self.config.max_minutes
            usable = max(limit - state.setup - state.reserve, LEAST_SHARE * limit) - 2 * next_step
            done = max(done, state.seconds / usable if usable > 0 else 1.0)
        return min(done, 1.0)

    def wound_down(self, state: State) -> float:
        """From 0 at a plateau to 1 when the run stops. Without cooldown it stops at once."""
        if not state.plateau:
            return 0.0
        if not self.config.cooldown:
            return 1.0
        return min((state.step - state.plateau) / (WIND_DOWN * state.plateau), 1.0)

    def finished(self, state: State) -> bool:
        return max(self.fraction(state), self.wound_down(state)) >= 1

    def learning_rate(self, state: State) -> float:
        config = self.config
        rise = min(1.0, (state.step + 1) / max(config.warmup, 1))
        fall = min(1.0, (1 - self.fraction(state)) / config.cooldown) if config.cooldown else 1.0
        decay = config.lr_decay ** (state.step / self.steps_per_epoch)
        return config.lr * rise * fall * decay * (1 - self.wound_down(state))

    def marks(self, state: State) -> int:
        return int(self.fraction(state) * self.config.validations)
