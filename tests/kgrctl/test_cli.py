import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from support import QUICK, dataset_counts, write_triples

from kgrctl.errors import UserError, within_memory
from kgrctl.pipeline.request import resolve
from kgrctl.stage import find_stage

TRAIN = f"train-mokgr {QUICK} --data"


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("prep wn18r", "Did you mean 'wn18rr'"),
        ("prep kin.tsv --name umls", "registered"),
        ("prep kin.tsv --name ../x", "cannot be a name"),
        ("prep kin.tsv --keep 1.5", "--keep"),
        ("train-mokgr --data nowhere", "'nowhere' is neither"),
        ("train-mokgr --data kin.tsv --widht 3", "--widht"),
        ("train-mokgr --data kin.tsv --width many", "--width"),
        ("train-mokgr --data kin.tsv --lr nan", "--lr"),
        ("train-mokgr --data kin.tsv --max-minutes 0", "--max-minutes"),
        ("train-mokgr --data kin.tsv --aggregation median", "sum, mean, max"),
        ("train-mokgr --data kin.tsv --pruners score,atention", "'attention'"),
        ("train-mokgr --data kin.tsv --min-length 9 --max-length 3", "--min-length"),
        ("train-mokgr --data kin.tsv --gpus 99", "--gpus 99"),
        ("train-mokgr --data kin.tsv --config absent.toml", "absent.toml"),
        ("train-mokgr --data kin.tsv --config typo.toml", "Did you mean 'epochs'"),
        ("train-mokgr --data kin.tsv --config kin.tsv", "not valid UTF-8 TOML"),
        ("eval --data kin.tsv --model mokgr", "kgrctl train-mokgr --data kin"),
        ("eval --data kin.tsv --model a/b", "'a/b'"),
        ("show nothing", "'nothing'"),
        ("rm nothing", "'nothing'"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(cli, kin, prepared, command, cause):
    Path("typo.toml").write_text("epoch = 3")
    if prepared:
        cli("prep", kin)
    message = cli.fails(command)
    assert cause in message
    assert len(message) < 400


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_one_gpu_without_any(cli, kin):
    assert "finds no GPU" in cli.fails("train-mokgr --gpus 1 --data", kin)


def test_a_failure_leaves_an_empty_folder_empty(cli, tmp_path):
    cli.workspace.mkdir()
    message = cli.fails(TRAIN, write_triples(tmp_path / "x.tsv", [("a", "b", "c", "d")]))
    assert "--columns" in message
    assert "kgrctl prep" in message


def test_json_is_one_document_and_logs_go_to_standard_error(cli, kin):
    out, log = cli.spawn(TRAIN, kin, "--json").communicate()
    keys = {"name", "id", "path", "cached", "epochs", "valid_mrr", "train_queries_per_s"}
    result = json.loads(out)
    assert keys <= result.keys()
    assert (result["device"], result["backend"]) == ("cpu", "numba")
    assert "valid MRR" in log


def test_the_workspace_defaults_to_the_environment_then_the_folder(kin, monkeypatch, tmp_path):
    import kgrctl

    assert kgrctl.run("prep", source=kin).artifact.path.is_relative_to(tmp_path / ".kgrctl")
    monkeypatch.setenv("KGRCTL_HOME", str(tmp_path / "home"))
    assert kgrctl.run("prep", source=kin).artifact.path.is_relative_to(tmp_path / "home")


def test_ls_show_and_rm(cli, kin):
    model, scored = cli(TRAIN, kin), cli("eval --data kin --model mokgr")
    names = [entry["names"] for entry in cli("ls")["artifacts"]]
    assert names == [["kin"], ["kin/mokgr"], ["kin/mokgr.test"]]
    shown = cli("show mokgr.test")
    assert shown["results"]["mrr"] == scored["mrr"]
    assert [(x["depth"], x["role"]) for x in shown["lineage"]] == [
        (0, "data"), (0, "model"), (1, "data"),
    ]  # fmt: skip
    assert "max_length" in cli.text("show kin/mokgr")
    assert "kin/mokgr.test" in cli.fails("rm mokgr")
    assert cli("rm mokgr --recursive")["removed"] == [model["id"], scored["id"]]
    assert [entry["names"] for entry in cli("ls")["artifacts"]] == [["kin"]]
    assert not cli(TRAIN, kin)["cached"]


def test_a_name_does_not_move_to_another_kind(cli, kin):
    cli(TRAIN, kin)
    assert "already names a model" in cli.fails("eval --data kin --model mokgr --name mokgr")


def test_names_stay_text_in_a_terminal(cli, tmp_path):
    relation = "[bold]\x1b[2J<b>"
    pairs = [(f"a{i}", relation, f"b{i}") for i in range(3)]
    path = write_triples(tmp_path / "x.tsv", pairs + [row[::-1] for row in pairs])
    assert r"[bold]\x1b[2J<b>" in cli.text("prep", path)


def test_version_names_the_devices_and_back_ends():
    out = subprocess.check_output([sys.executable, "-m", "kgrctl", "--version"], text=True)
    assert out.startswith(f"kgrctl {version('kgrctl')}\n")
    assert re.search(
        r"GPUs .*\nback ends +torch, .*numba.*\ndefault +(numba on cpu|triton on)", out
    )


@pytest.mark.parametrize(("typed", "offered"), [("ble", "blend"), ("eval --ag", "--against")])
def test_shell_completion(cli, typed, offered):
    asked = {"COMP_WORDS": f"kgrctl {typed}", "COMP_CWORD": str(len(typed.split()))}
    out, _ = cli.spawn("", env=asked | {"_KGRCTL_COMPLETE": "complete_bash"}).communicate()
    assert out.split() == [offered]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train-mokgr --lr 1e300", "--lr"),
        ("train-mokgr --epochs 1e300", "--epochs"),
        ("train-mokgr --batch-size 99999999999999999999", "--batch-size"),
        ("pretrain-gnn --width 100000000", "--width"),
        ("predict --missing --encoding rot13", "not a text encoding"),
        ("predict --missing --encoding hex", "not a text encoding"),
    ],
)
def test_absurd_values(cli, kin, command, cause):
    assert cause in cli.fails(command, "--data", kin)


def test_a_refused_allocation_is_a_message():
    with pytest.raises(UserError, match="Out of memory"), within_memory():
        torch.empty(2**60, dtype=torch.int8)


def test_only_the_chosen_devices_preset_counts():
    stage, facts = find_stage("train-mokgr"), dataset_counts(benchmark="wn18rr")
    configs = resolve(stage, {"min_length": 7}, facts)
    assert (configs["cuda"].min_length, type(configs["cpu"])) == (7, UserError)
    with pytest.raises(UserError, match="--max-length"):
        resolve(stage, {"min_length": 7, "gpus": 0}, facts)
