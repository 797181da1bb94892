"""Workspaces that released versions wrote. They are never regenerated; a release may add one."""

import shutil
from pathlib import Path

import pytest

from kgrctl import Workspace

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def stored(request, cli):
    shutil.copytree(STORED / request.param, cli.workspace)
    return cli


def test_every_artifact_opens_and_every_model_ranks_as_it_did(stored):
    workspace, entries = Workspace(stored.workspace), stored("ls")["artifacts"]
    for entry in entries:
        assert stored("show", entry["id"])["results"] == entry["results"] != {}
    evaluations = [workspace.open(entry["id"]) for entry in entries if entry["stage"] == "eval"]
    assert len(evaluations) >= 3
    for old in evaluations:
        new = stored("eval --data kin --gpus 0 --force --model", old.inputs["model"])
        assert new["mrr"] == pytest.approx(old.results["mrr"], abs=1e-3)


def test_old_models_serve_todays_commands(stored):
    stored("blend --data kin --gpus 0 --name both --model mokgr,lrgcn")
    ask = "predict --data kin --model both --head man-1 --relation father_of --include-known"
    assert stored(ask, "--explain")["answers"][0]["paths"]
    assert 0 < stored("predict --data kin --model mokgr --missing")["answers"][0]["likelihood"] < 1
    assert "rules-lrgcn" in stored("report --data kin --gpus 0 --explained 5")["tables"]
    assert stored("train-lrgcn --data kin --gpus 0 --epochs 0.1")["upstream"]["rl"]["cached"]
