"""Runs that are killed, starved, crowded or doubled. The processes are real."""

import resource
import signal
import time
from pathlib import Path

import polars as pl
import pytest
import torch
from support import QUICK, Cli, random_dataset, weights_of

from kgrctl.config import TrainingConfig
from kgrctl.errors import UserError
from kgrctl.runtime import Runtime
from kgrctl.stage import Job
from kgrctl.training.loop import _Run
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.task import MokgrTask
from kgrctl_stages.prep.limits import check_limits

TRAIN = f"train-mokgr {QUICK} --dropout 0.1 --average 0.3 --epochs 2"
TRAIN += " --validations 8 --patience 8 --data"
THREADS = {"OMP_NUM_THREADS": str(torch.get_num_threads())}


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        (TRAIN, signal.SIGKILL),
        (TRAIN, signal.SIGTERM),
        (TRAIN, signal.SIGINT),
        ("pretrain-gnn --gpus 0 --epochs 8 --validations 8 --patience 8 --data", signal.SIGKILL),
    ],
)
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(cli, kin, tmp_path, command, stop):
    unbroken = Cli(tmp_path / "unbroken")(command, kin)
    process = cli.spawn(
        command, kin, env=THREADS, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for(lambda: any(cli.workspace.glob("tmp/[!.]*.h5")), process)
    process.send_signal(stop)
    _, log = process.communicate()
    assert process.returncode != 0
    assert "Traceback" not in log
    assert ("resumes from here" in log) == (stop != signal.SIGKILL)
    assert [entry["stage"] for entry in cli("ls")["artifacts"]] == ["prep"]
    cli("prep --force", kin)  # other work leaves the checkpoint alone
    _, log = cli.spawn(command, kin, env=THREADS).communicate()
    assert "Resuming after" in log
    assert weights_of(cli(command, kin)) == weights_of(unbroken)
    assert not list(cli.workspace.glob("tmp/*"))


@pytest.mark.parametrize("validations", [1, 2])  # the weights fail to fit, or a checkpoint does
def test_a_full_disk_leaves_no_half_artifact(cli, kin, validations):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = f"train-mokgr {QUICK} --backend torch --validations {validations} --data kin"
    cli("prep", kin)
    before, process = cli.contents(), cli.spawn(command, preexec_fn=small_disk)
    _, log = process.communicate()
    assert (process.returncode, "Traceback" in log, "too large" in log) == (2, False, True), log
    assert cli.contents() == before
    assert not cli(command)["cached"]


def test_a_write_that_was_killed_is_never_taken_for_a_result(cli, kin):
    cli("prep", kin)
    die = "import os, kgrctl; kgrctl.Artifact.seal = lambda *_: os.kill(os.getpid(), 9)"
    Path("sitecustomize.py").write_text(die)
    command = f"train-mokgr {QUICK} --data kin"
    assert cli.spawn(command, env={"PYTHONPATH": str(Path.cwd())}).wait() == -9
    assert list(cli.workspace.glob("tmp/*/weights.h5"))
    assert "no model" in cli.fails("eval --data kin --model mokgr")
    cli("prep --force", kin)
    assert not list(cli.workspace.glob("tmp/*/weights.h5"))
    assert not cli(command)["cached"]


@pytest.fixture
def training(cli, kin):
    """A run that has written a checkpoint, and would go on for long."""
    process = cli.spawn(f"{TRAIN} {kin} --epochs 100 --validations 200 --patience 200")
    wait_for(lambda: any(cli.workspace.glob("tmp/[!.]*.h5")), process)
    yield process
    process.kill()
    process.communicate()


def test_a_dataset_cannot_be_removed_while_it_is_trained_on(cli, training):
    assert "A running command is using" in cli.invoke("rm kin").stderr
    cli("rm --unfinished")
    assert list(cli.workspace.glob("tmp/*.h5"))
    training.kill()
    training.wait()
    cli("rm kin")
    assert not list(cli.workspace.glob("tmp/*"))


def test_a_damaged_checkpoint_is_refused_and_can_be_dropped(cli, training):
    training.kill()
    training.wait()
    (path,) = cli.workspace.glob("tmp/[!.]*.h5")
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))
    again = cli.invoke(f"{TRAIN} kin --epochs 100 --validations 200 --patience 200")
    assert (again.exit_code, "is damaged" in again.stderr) == (2, True)
    assert "rm --unfinished" in cli.text("ls")
    cli("rm --unfinished")
    assert not list(cli.workspace.glob("tmp/*"))


def test_rm_frees_space_on_a_full_disk(trained):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    path = Path(trained("show second")["path"])
    process = trained.spawn("rm second", preexec_fn=no_room)
    assert (process.communicate()[1], process.returncode, path.exists()) == ("", 0, False)
    assert "no model" in trained.fails("eval --data kin --model second")


def test_two_identical_commands_compute_once(cli, kin):
    processes = [
        cli.spawn(f"train-mokgr {QUICK} --data", kin, env={"OMP_NUM_THREADS": "1"})
        for _ in range(2)
    ]
    first, second = sorted(process.communicate()[0].splitlines()[0] for process in processes)
    assert first.split()[:2] == second.split()[:2]
    assert ("cached" in first, "cached" in second) == (False, True)


def test_the_demo_needs_no_compiler_and_no_writable_cache(cli):
    nowhere = {"PATH": "", "CC": "/none", "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    out, log = cli.spawn("demo", env=nowhere | {"NUMBA_CACHE_DIR": ""}).communicate()
    assert "mokgr" in out, log


def test_ranks_are_unchanged_when_batches_must_be_split(cli, kin, monkeypatch):
    cli(f"train-mokgr {QUICK} --data", kin)
    ranks, command = [], "eval --data kin --batch-size 99 --model mokgr --force"
    for memory in (1e9, 5e4):
        monkeypatch.setattr(Runtime, "memory", lambda *_, memory=memory: memory)
        ranks.append(pl.read_ipc(Path(cli(command)["path"]) / "ranks.arrow"))
    assert ranks[0].equals(ranks[1])
    monkeypatch.setattr(Runtime, "memory", lambda *_: 1e3)
    assert "Out of memory" in cli.fails(command)


def test_a_batch_that_does_not_fit_gives_the_same_gradients_in_pieces(tmp_path):
    dataset, runtime, found = random_dataset(), Runtime.choose(0), []
    for memory in (1.0, 1e-4):
        torch.manual_seed(0)
        config = MokgrConfig(
            width=16, noise=0.0, importance_weight=0, load_weight=0, max_memory=memory
        )
        run = _Run(
            Job(TrainingConfig(), {}, tmp_path, tmp_path, runtime),
            dataset,
            MokgrTask(config, dataset, runtime),
        )
        run.step()
        found.append((run.state.pieces, [p.grad for p in run.optimiser.parameters]))
    assert found[0][0] == 1 < found[1][0]
    torch.testing.assert_close(found[0][1], found[1][1], atol=1e-6, rtol=1e-3)


def test_a_graph_past_the_limits_is_refused(cli, tmp_path):
    check_limits(10**8, 400)
    with pytest.raises(UserError, match="past the limit"):
        check_limits(10**8, 500)
    with (tmp_path / "huge.tsv").open("wb") as sparse_file:
        sparse_file.truncate(2**40)
    assert "GB" in cli.fails("prep huge.tsv")
