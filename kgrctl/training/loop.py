"""Train a task within its budget, validating as it goes and keeping the best weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import polars as pl
import torch
from loguru import logger
from torch import Tensor

from ..errors import NotFinite, TooLarge, UserError
from ..graph.dataset import Dataset
from ..inference import likelihood
from ..inference.counting import backed
from ..inference.engine import Engine
from ..inference.fallback import compare_with_counting
from ..inference.ranking import rank
from ..inference.scoring import WEIGHTS, write_curve, write_tensors
from ..kernels.contention import share_cores
from ..pipeline.machine import release_freed_memory
from ..pipeline.progress import bar, clock, compiling
from ..pipeline.stage import Job, Salvaged, Values
from ..store.artifact import HISTORY
from . import checkpoint, collectives
from .budget import Budget, check_memory
from .optimiser import Optimiser
from .replay import Replay
from .schedule import Schedule, State
from .task import Task

CHECKPOINT_SECONDS = 120
REGROUP_STEPS = 50  # after which batches that were cut up are tried in fewer pieces
LOSS_CHECK_STEPS = 20  # reading the loss stalls a GPU


def fit(job: Job[Any], dataset: Dataset, make: Callable[[], Task]) -> Values:
    """Seed, build and train a task; write its weights and history; return the stage's results."""
    if not len(dataset.valid):
        raise UserError("The dataset has no validation triples, which training needs.")
    check_memory(dataset)
    if collectives.rank() == 0:
        dataset.index_every_fact()
    # What calibration counts in the whole graph is counted now, so that its cost is known.
    queries = likelihood.Queries(dataset)
    release_freed_memory()
    with torch.random.fork_rng(devices=[dataset.device] if dataset.device.type == "cuda" else []):
        torch.manual_seed(job.config.seed)
        return _Run(job, dataset, make()).train(queries)


class _Run:
    def __init__(self, job: Job[Any], dataset: Dataset, task: Task) -> None:
        self.job, self.config, self.dataset, self.task = job, job.config, dataset, task
        steps = min(
            math.ceil(task.examples / job.config.batch_size),
            task.examples // collectives.world_size(),
        )
        if not steps:
            processes = collectives.world_size()
            raise UserError(
                f"{task.examples} training queries are too few for {processes} processes."
            )
        self.schedule = Schedule(job.config, steps)
        self.budget, self.deadline = Budget(job.config, dataset, task), math.inf
        self.optimiser, self.state = Optimiser(job.config, task), State()
        self.best: checkpoint.Weights = {}
        self.start = self.snapshot() if task.has_start else {}
        on_one_gpu = dataset.device.type == "cuda" and collectives.world_size() == 1
        self.replay = Replay(task, self.optimiser) if on_one_gpu and task.replayable else None
        self.orders: dict[int, Tensor] = {}
        self.loss_sum, self.loss_steps = torch.zeros((), device=dataset.device), 0
        self.valid = dataset.shuffled_valid()

    def train(self, queries: likelihood.Queries) -> Values:
        self.warm_up()
        if self.job.checkpoint.exists():
            self.state, self.best = checkpoint.restore(
                self.job.checkpoint, self.task.model, self.optimiser
            )
            logger.info("Resuming after {:.0f} s and {} steps", self.state.seconds, self.state.step)
        release_freed_memory()
        self.start_clock()
        try:
            self.loop()
        except NotFinite:
            message = f"Training diverged by step {self.state.step}: try a lower --lr."
            if not self.best:
                if collectives.rank() == 0:
                    self.job.checkpoint.unlink(missing_ok=True)
                raise UserError(message) from None
            self.task.model.load_state_dict(self.best)
            raise Salvaged(message, self.write({"diverged": True}, queries)) from None
        self.task.model.load_state_dict(self.best)
        left = self.deadline - clock()
        self.task.deadline = clock() + max(left - self.budget.after_tuning(self.state), left / 2)
        return self.write(self.task.tune(self.validate), queries)

    def start_clock(self) -> None:
        """Charge the time limit with all that the command has done so far."""
        state, minutes, started = self.state, self.config.max_minutes, self.job.started
        (state.setup,) = collectives.all_reduce_max(clock() - started if started else 0)
        if minutes:
            self.deadline = clock() + 60 * minutes - state.setup - state.seconds
            if state.setup > 30 * minutes:
                logger.warning(
                    "Starting and loading took {:.1f} s of --max-minutes. Little is left for "
                    "training, and the command may overrun.",
                    state.setup,
                )

    def warm_up(self) -> None:
        """Compile the kernels before the clock starts, leaving no trace in the model."""
        if self.dataset.device.type == "cuda":
            with compiling():
                before = self.snapshot()
                self.task.model.train()
                self.task.loss(collectives.share(self.batch())[:8]).backward()
                self.task.model.load_state_dict(before)
                self.task.statistics()

    def loop(self) -> None:
        state, schedule = self.state, self.schedule
        start, saved, queries = clock() - state.seconds, state.seconds, state.queries
        with checkpoint.deferred_signals() as stop, bar("Training") as report:
            while not collectives.all_reduce_max(bool(stop))[0]:
                state.reserve = self.budget.reserve(state)
                finished = schedule.finished(state)
                if finished or (
                    schedule.marks(state) > state.checks and self.budget.affords(state)
                ):
                    self.check()
                    (state.seconds,) = collectives.all_reduce_max(clock() - start)
                    finished = schedule.finished(state) or finished
                    if finished:
                        return
                    self.save()
                    saved = state.seconds
                    self.job.watch(schedule.fraction(state), state.history[-1]["valid_mrr"])
                if state.seconds - saved > CHECKPOINT_SECONDS:
                    self.save()
                    saved = state.seconds
                self.step()
                (state.seconds,) = collectives.all_reduce_max(clock() - start)
                report(schedule.fraction(state), state.queries - queries)
            self.save()
            logger.info("Stopped at step {}. The same command resumes from here.", state.step)
        raise KeyboardInterrupt  # the signal reached another rank

    def batch(self) -> Tensor:
        """This step's examples. An epoch's batches differ in size by at most one."""
        epoch, place = divmod(self.state.step, self.schedule.steps_per_epoch)
        if epoch not in self.orders:
            order = self.task.order(epoch, self.seed(0, epoch))
            self.orders = {epoch: order.to(self.dataset.device)}
        size, larger = divmod(self.task.examples, self.schedule.steps_per_epoch)
        start = place * size + min(place, larger)
        return self.orders[epoch][start : start + size + (place < larger)].long()

    def seed(self, stream: int, index: int) -> int:
        """Randomness follows from the seed and the step, so a checkpoint needs none of it."""
        return hash((self.config.seed, stream, index))

    def step(self) -> None:
        share_cores()
        state, batch = self.state, self.batch()
        if not self.task.model.training:
            self.task.model.train()
        self.optimiser.prepare(self.schedule.learning_rate(state), state.step)
        most = len(batch) // collectives.world_size()
        if state.step % REGROUP_STEPS == 0:
            state.pieces = max(1, state.pieces // 2)
        while (loss := self.attempt(batch, min(state.pieces, most))) is None:
            if state.pieces >= most:
                raise TooLarge
            state.pieces *= 2
        self.loss_sum += loss
        self.loss_steps += 1
        state.step, state.queries = state.step + 1, state.queries + len(batch)
        if state.step % LOSS_CHECK_STEPS == 0:
            self.mean_loss()

    def attempt(self, batch: Tensor, pieces: int) -> Tensor | None:
        """Update the weights and return this rank's loss; None if a piece did not fit."""
        seed, total = (
            self.seed(1 + collectives.rank(), self.state.step),
            torch.zeros_like(self.loss_sum),
        )
        try:
            if self.replay and pieces == 1:
                return self.replay(batch, seed)
            if self.replay:
                self.replay.forget()
            (torch.cuda if batch.is_cuda else torch.default_generator).manual_seed(seed)
            for parameter in self.optimiser.parameters:
                parameter.grad = None
            for piece in collectives.share(batch).tensor_split(pieces):
                loss = self.task.loss(piece) * (len(piece) / len(batch))
                loss.backward()
                self.task.after_backward()
                total += loss.detach()
        except TooLarge:
            return None
        except torch.OutOfMemoryError:
            if (
                collectives.world_size() > 1
            ):  # the other ranks do not know, and cannot start again with us
                raise TooLarge from None
            return None
        collectives.all_reduce_gradients(self.optimiser.parameters)
        self.optimiser()
        return total

    def mean_loss(self) -> float:
        if not math.isfinite(
            mean := float(collectives.all_reduce_sum(self.loss_sum)) / max(self.loss_steps, 1)
        ):
            raise NotFinite
        return mean

    @torch.no_grad()
    def validate(self) -> float:
        self.task.model.eval()
        learnt = self.task.model.state_dict()
        collectives.broadcast(b for name, b in self.task.model.named_buffers() if name in learnt)
        sample = self.valid[: self.state.sample]
        return rank(self.task.scorer(), sample, self.dataset.fitting_answers).metrics()["mrr"]

    def check(self) -> None:
        """Validate, record, and keep the weights if they are the best so far."""
        state, loss = self.state, self.mean_loss()
        state.sample, state.calibration_sample = self.budget.samples(state)
        start = clock()
        if self.start and not state.history:
            self.validate_start()
        self.optimiser.swap_mean()
        mrr, weights = self.validate(), self.snapshot()
        self.optimiser.swap_mean()
        (took,) = collectives.all_reduce_max(clock() - start)
        state.validation_seconds += took
        state.checks, state.stale = self.schedule.marks(state), state.stale + 1
        if mrr >= state.best_mrr and mrr > state.start_mrr:
            state.stale *= mrr == state.best_mrr
            state.best_mrr, self.best = mrr, weights
        if state.stale >= self.config.patience and not state.plateau:
            state.plateau = state.step
        epoch = state.step / self.schedule.steps_per_epoch
        figures = {"epoch": epoch, "seconds": state.seconds + took, "loss": loss, "valid_mrr": mrr}
        state.history.append({"step": state.step, **figures, **self.task.statistics()})
        self.loss_sum, self.loss_steps = torch.zeros_like(self.loss_sum), 0
        logger.info("epoch {:.2f}  {:.0f} s  loss {:.4g}  valid MRR {:.4f}", *figures.values())

    def validate_start(self) -> None:
        """This waits for the first validation, which fixes the sample."""
        state, trained = self.state, self.snapshot()
        self.task.model.load_state_dict(self.start)
        state.start_mrr = state.best_mrr = self.validate()
        self.task.model.load_state_dict(trained)
        self.best = self.start
        logger.info("The start has valid MRR {:.4f}", state.start_mrr)

    def snapshot(self) -> checkpoint.Weights:
        return {name: tensor.clone() for name, tensor in self.task.model.state_dict().items()}

    def save(self) -> None:
        self.mean_loss()
        if collectives.rank() == 0:
            checkpoint.save(
                self.job.checkpoint, self.task.model, self.optimiser, self.state, self.best
            )

    def write(self, tuned: Values, queries: likelihood.Queries) -> Values:
        """Store the model as it now is, and return the results."""
        state, sample = self.state, self.valid[: self.state.sample]
        training_seconds = max(state.seconds - state.validation_seconds, 1e-9)
        results = {
            "epochs": state.step / self.schedule.steps_per_epoch,
            "valid_mrr": state.best_mrr,
            "valid_queries": state.sample,
            "train_queries_per_s": state.queries / training_seconds,
            "seconds": state.seconds,
            "stopped_early": bool(state.plateau),
            **self.job.runtime.report(),
            **tuned,
        }
        if self.start:
            results |= {
                "start_mrr": state.start_mrr,
                "kept_start": state.best_mrr == state.start_mrr,
            }
            if results["kept_start"]:
                logger.info("Training validated no better than its start, so that is kept.")
        self.task.model.eval()
        with torch.no_grad():
            scorer, mrr = self.task.scorer(), results["valid_mrr"]
            results |= compare_with_counting(
                scorer, self.dataset, sample, mrr, self.config.fallback
            )
        if collectives.rank() == 0:
            engine = Engine(backed(scorer, self.dataset, results), self.dataset)
            size = self.budget.calibration_sample(state, self.deadline - clock())
            curve = likelihood.fit(engine, size, queries)
            write_tensors(self.job.out / WEIGHTS, self.task.model.state_dict())
            write_curve(self.job.out, curve)
            pl.DataFrame(state.history).write_ipc(self.job.out / HISTORY)
            self.task.write(self.job)
        return results
