"""The loop, on a task whose validation results are scripted and whose clock is simulated."""

from types import SimpleNamespace

import polars as pl
import psutil
import pytest
import torch
from support import QUICK, dataset_of

from kgrctl.config import TrainingConfig
from kgrctl.pipeline import machine, runner
from kgrctl.runtime import Runtime
from kgrctl.scoring import read_tensors
from kgrctl.stage import Job, Salvaged
from kgrctl.training import Task, fit, loop
from kgrctl.training.schedule import Schedule, State
from kgrctl_stages.mokgr.task import MokgrTask

DATASET = dataset_of([[0, 0, 1]], [[0, 0, 2]], entities=30)


class Scripted(Task):
    """Counts its steps in a buffer. `rivals(step)` entities outscore each answer."""

    examples = 100

    def __init__(self, rivals, poison=None):
        self.model = torch.nn.Linear(1, 1)
        self.model.register_buffer("steps", torch.zeros(()))
        self.rivals, self.poison, self.now, self.seen = rivals, poison, 0.0, []

    def loss(self, batch):
        self.model.steps += 1
        self.now += 1
        self.seen += batch.tolist()
        return self.model.weight.sum() * (torch.nan if self.model.steps == self.poison else 1)

    def scorer(self):
        def score(subject, _):
            self.now += 3
            scores = -torch.ones(len(subject), 30)
            scores[:, 0:3:2], scores[:, 3 : 3 + self.rivals(int(self.model.steps))] = 0, 1
            scores[torch.arange(len(subject)), subject] = -1
            return scores

        score.batch_size = 8
        return score


def train(task, folder, started=None, **options):
    config = TrainingConfig(batch_size=10, fallback=False, **options)
    job = Job(
        config, {}, folder, folder / "checkpoint", Runtime.choose(0, "torch"), started=started
    )
    return fit(job, DATASET, lambda: task)


def kept_step(folder):
    return int(read_tensors(folder / "weights.h5")["steps"])


def test_each_epoch_visits_every_example_once_in_a_new_order(tmp_path):
    task = Scripted(lambda step: 0)
    assert train(task, tmp_path, epochs=2, patience=99)["epochs"] == 2
    assert sorted(task.seen[:100]) == sorted(task.seen[100:]) == list(range(100))
    assert task.seen[:100] != task.seen[100:]


def test_the_best_weights_are_kept(tmp_path):
    results = train(Scripted(lambda step: 1 + abs(step - 80) // 10), tmp_path, epochs=10)
    assert (kept_step(tmp_path), results["valid_mrr"]) == (80, 0.5)
    assert pl.read_ipc(tmp_path / "history.arrow")["step"].to_list() == list(range(10, 101, 10))


@pytest.mark.parametrize(("cooldown", "last"), [(0.0, 30), (0.6, 36)])
def test_a_plateau_stops_the_run_early(tmp_path, cooldown, last):
    task = Scripted(lambda step: step // 10)
    assert train(task, tmp_path, epochs=10, patience=2, cooldown=cooldown)["stopped_early"]
    assert (len(task.seen), kept_step(tmp_path)) == (10 * last, 10)


def test_the_time_budget_includes_validation_and_calibration(tmp_path, monkeypatch):
    task = Scripted(lambda step: 0)
    monkeypatch.setattr(loop, "clock", lambda: task.now)
    results = train(task, tmp_path, epochs=1000, max_minutes=5, patience=99)
    assert 210 < results["seconds"] < task.now <= 300
    assert results["train_queries_per_s"] == 10


def test_the_learning_rate_is_fitted_to_the_nearer_limit():
    schedule = Schedule(TrainingConfig(lr=1, epochs=10, max_minutes=100, warmup=10), 100)
    rates = [schedule.learning_rate(State(step=step)) for step in (0, 9, 400, 700, 1000)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0])
    assert schedule.learning_rate(State(step=500, seconds=4200)) == pytest.approx(0.5, abs=0.01)


def test_a_diverged_loss_is_an_error_that_keeps_the_best_weights(tmp_path):
    with pytest.raises(Salvaged, match="diverged"):
        train(Scripted(lambda step: 9 - step // 10, poison=35), tmp_path, epochs=10)
    assert kept_step(tmp_path) == 30
    assert read_tensors(tmp_path / "weights.h5")["weight"].isfinite().all()


def test_the_last_good_model_survives_divergence(cli, kin, monkeypatch):
    real, factors = MokgrTask.loss, iter([1.0] * 6 + [torch.nan] * 99)
    monkeypatch.setattr(MokgrTask, "loss", lambda *args: real(*args) * next(factors))
    result = cli.invoke(f"train-mokgr {QUICK} --epochs 3 --validations 20 --data", kin)
    assert result.exit_code == 2
    assert "diverged" in result.stderr
    assert cli("eval --data kin --model mokgr.last-good")["mrr"] > 0
    assert "no model called 'mokgr'" in cli.fails("eval --data kin --model mokgr")


def test_the_time_budget_includes_what_came_before_training(tmp_path, monkeypatch):
    task = Scripted(lambda step: 0)
    task.now = 101.0
    monkeypatch.setattr(loop, "clock", lambda: task.now)
    results = train(task, tmp_path, started=1.0, epochs=1000, max_minutes=5, patience=99)
    assert 100 < results["seconds"] < task.now - 101 <= 200


def test_an_input_that_overruns_its_share_takes_the_time_from_the_next(cli, kin, monkeypatch):
    now, starts = [0.0], []

    def slow(stage, job):
        starts.append(job.started)
        now[0] += {"prep": 5, "pretrain-gnn": 50, "pretrain-rl": 1}.get(stage.name, 0)
        return execute(stage, job)

    execute = runner._execute
    monkeypatch.setattr(runner, "clock", lambda: now[0])
    monkeypatch.setattr(runner, "_execute", slow)
    monkeypatch.setattr(loop, "clock", lambda: now[0])
    cli("train-lrgcn --gpus 0 --epochs 0.1 --max-minutes 2 --data", kin)
    assert starts == [0, 0, 48, 56]  # their shares are 48, 24 and 48 s


def test_a_memory_limit_covers_the_whole_command(cli, kin, monkeypatch):
    used = [10**9]
    memory = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=used[0]))
    monkeypatch.setattr(psutil, "Process", lambda: memory)
    monkeypatch.delattr(psutil, "RLIMIT_AS", raising=False)
    with machine.capped(machine.ceiling(1.0)):
        used[0] += 6 * 10**8
        assert machine.free_memory() == 4e8
        assert Runtime.choose(0).memory(1.0) == 1e8
    cli("prep", kin)
    assert "--max-memory" in cli.fails(f"train-mokgr {QUICK} --max-memory 0.1 --data kin")
