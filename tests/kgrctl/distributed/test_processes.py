"""Two ranks on gloo, on this host's loopback interface."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import polars as pl
import psutil
import pytest
from support import QUICK, ROOT, Cli

from kgrctl.runtime import Runtime

LOCAL = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(ROOT / "tests/helpers"),
}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def torchrun(*arguments):
    line = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    line += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *map(str, arguments)]
    done = subprocess.run(line, env=os.environ | LOCAL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def test_two_ranks_give_the_gradients_of_one():
    errors = torchrun(Path(__file__).with_name("gradients.py"))
    assert errors.keys() == {"mokgr", "gnn", "rl", "lrgcn"}
    assert max(errors.values()) < 1e-4, errors


def test_torchrun_trains_a_pipeline_once_and_ranks_as_one_process_does(cli, kin):
    def together(words):
        return torchrun("-m", "--", "kgrctl", *cli.arguments(words, "--json", "--gpus", 0))

    trained = together(f"train-lrgcn --data {kin.name} --epochs 1")
    stages = [entry["stage"] for entry in cli("ls")["artifacts"]]
    assert stages == ["prep", "pretrain-gnn", "pretrain-rl", "train-lrgcn"]
    command = "eval --data kin --model lrgcn --split valid --batch-size 7"
    results = together(command), cli(command)
    assert not results[1]["cached"]
    assert pl.DataFrame.equals(*(pl.read_ipc(Path(r["path"]) / "ranks.arrow") for r in results))
    assert results[1]["mrr"] == pytest.approx(trained["valid_mrr"])
    assert results[0]["calibration_error"] == pytest.approx(results[1]["calibration_error"])


@pytest.mark.parametrize("flags", [QUICK, "--gpus 0 --epochs 0.3"])
def test_several_devices_start_their_own_processes(cli, kin, tmp_path, monkeypatch, flags):
    command = f"train-mokgr {flags} --noise 0 --data"
    alone, choose = Cli(tmp_path / "alone")(command, kin), Runtime.choose
    monkeypatch.setattr(Runtime, "choose", lambda **given: replace(choose(**given), processes=2))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert cli(command, kin)["valid_mrr"] == pytest.approx(alone["valid_mrr"], abs=0.01)


def test_two_processes_share_the_episodes_of_pretraining(cli, kin, monkeypatch):
    choose = Runtime.choose
    monkeypatch.setattr(Runtime, "choose", lambda **given: replace(choose(**given), processes=2))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    tiny = "--width 16 --max-length 2 --generated 1 --epochs 0.002 --validations 1"
    assert cli(f"pretrain-mokgr {tiny} --data", kin)["valid_mrr"] > 0


def test_a_dead_rank_ends_the_run_with_an_error(cli, kin):
    pretend = (
        "from kgrctl.runtime import Runtime as R; R.processes = property(lambda _: 2, lambda *_: 0)"
    )
    Path("sitecustomize.py").write_text(pretend)
    command = f"train-mokgr {QUICK} --epochs 9999 --validations 9999 --patience 9999 --data"
    leader = cli.spawn(command, kin, env=LOCAL | {"PYTHONPATH": str(Path.cwd())})
    while not any(cli.workspace.glob("tmp/[!.]*.h5")):
        assert leader.poll() is None, leader.communicate()
        time.sleep(0.01)
    (follower,) = psutil.Process(leader.pid).children()
    follower.kill()
    _, log = leader.communicate(timeout=60)
    assert leader.returncode == 2
    assert "Another process of this run has failed" in log
