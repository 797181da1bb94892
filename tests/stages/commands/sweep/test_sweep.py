import shlex
import shutil
from pathlib import Path

import pytest
from support import as_folder, random_dataset

from kgrctl.config import read_options
from kgrctl.stage import find_stage
from kgrctl_stages.commands.sweep.space import space

SWEEP = "sweep pretrain-gnn --data kin --gpus 0 --set epochs=2 --set width=16 --set validations=4"


def names(cli):
    return {name for entry in cli("ls")["artifacts"] for name in entry["names"]}


def test_the_winner_is_a_config_file_and_a_search_resumes(cli, kin):
    cli("prep", kin)
    search = f"{SWEEP} --vary lr=0.0001:0.1:log --vary layers=1,2 --output best.toml --trials"
    first, more = cli(search, 3), cli(search, 9)
    assert more["trials"][:3] == first["trials"]
    assert first["trials"][0]["options"] == {}
    assert len({str(trial["options"]) for trial in more["trials"]}) == 9
    assert {trial["state"] for trial in more["trials"]} == {"complete", "pruned"}
    finished = [trial["valid_mrr"] for trial in more["trials"] if trial["state"] == "complete"]
    assert more["valid_mrr"] == max(finished)
    assert names(cli) == {"kin"}
    assert not list((cli.workspace / "tmp").iterdir())
    assert read_options(Path("best.toml")) == more["options"]
    model = cli(" ".join(shlex.split(more["command"])[1:]))
    assert (model["cached"], model["id"]) == (True, more["id"])
    assert (
        cli("eval --data kin --model gnn --split valid --no-filter-test")["mrr"]
        == more["valid_mrr"]
    )


def test_a_trial_cut_off_by_the_budget_goes_on_from_its_checkpoint(cli, kin, monkeypatch):
    cli("prep", kin)
    ticks = iter(range(0, 10**6, 25))
    with monkeypatch.context() as patch:
        patch.setattr("kgrctl_stages.commands.sweep.search.monotonic", lambda: next(ticks))
        assert "No trial finished" in cli.invoke(f"{SWEEP} --max-minutes 1").stderr
    assert len(list((cli.workspace / "tmp").glob("*.h5"))) == 1
    assert [trial["state"] for trial in cli(f"{SWEEP} --trials 1")["trials"]] == ["complete"]
    assert not list((cli.workspace / "tmp").iterdir())


def test_a_losing_trial_never_removes_a_model_that_was_there(cli, kin):
    cli("prep", kin)
    idle = cli("pretrain-gnn --data kin --gpus 0 --epochs 2 --width 16 --validations 4 --lr 0")
    shutil.rmtree(cli.workspace / "keys")  # as if it had been imported
    cli(f"{SWEEP} --vary lr=0 --trials 2")
    assert cli("show gnn")["id"] == idle["id"]


def test_a_bad_trial_fails_alone(cli, kin):
    cli("prep", kin)
    trials = cli(f"{SWEEP} --vary kernel-size=30,31 --trials 2")["trials"]
    assert [trial["state"] for trial in trials] == ["complete", "fail"]
    assert "--kernel-size" in trials[1]["error"]


def test_the_test_split_is_never_ranked(cli, tmp_path, monkeypatch):
    cli("prep", as_folder(tmp_path / "kin", random_dataset()))
    monkeypatch.setattr("kgrctl.store.Workspace.remove", lambda *_: None)
    cli(f"{SWEEP} --trials 2")
    ranked = [entry for entry in cli("ls")["artifacts"] if entry["stage"] == "eval"]
    assert [entry["results"]["protocol"]["split"] for entry in ranked] == ["valid"] * 2


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("--vary rate=1:2", "no option 'rate'"),
        ("--vary lr", "needs LOW:HIGH"),
        ("--vary lr=0:1:log", "above 0"),
        ("--vary lr=2:1", "backwards"),
        ("--vary layers=1.5:3", "whole number"),
        ("--vary dropout=0:7", "from 0 to"),
        ("--vary seed=1:9", "not a setting"),
        ("--vary width=8,16", "both varied and set"),
        ("--set prior=maybe", "true or false"),
        ("--output kin.tsv", "exists already"),
    ],
)
def test_refusals(cli, kin, more, cause):
    assert cause in cli.fails(f"{SWEEP} {more}")


@pytest.mark.parametrize("name", ["train-mokgr", "pretrain-gnn", "pretrain-rl", "train-lrgcn"])
def test_default_spaces_are_sound(name):
    stage = find_stage(name)
    assert len(space(stage, list(stage.search))) >= 3


def test_choices():
    found = space(find_stage("train-mokgr"), ["update", "profiles", "pruners=score|score,semantic"])
    expected = [("residual", "gru"), (False, True), ("score", "score,semantic")]
    assert [each.choices for each in found.values()] == expected


def test_half_a_last_line_in_the_journal_is_dropped(cli, kin):
    cli("prep", kin)
    first = cli(f"{SWEEP} --trials 1")
    with next(cli.workspace.glob("sweeps/*.jsonl")).open("a") as journal:
        journal.write('{"op_code":4,"work')
    assert cli(f"{SWEEP} --trials 2")["trials"][:-1] == first["trials"]
