"""Caching, names and lineage, through the command line and from Python."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK, Cli, weights_of

import kgrctl

TRAIN = f"train-mokgr {QUICK} --data"


def test_a_rerun_is_a_cache_hit_and_writes_nothing(cli, kin):
    first, before = cli(TRAIN, kin), cli.contents()
    assert not first["cached"]
    assert cli(TRAIN, kin) == first | {"cached": True}
    assert cli(TRAIN, "kin", "--seed", 0)["cached"]  # the default, spelled out
    assert cli.contents() == before


def test_a_change_reruns_exactly_what_depends_on_it(cli, kin):
    data, first = cli("prep", kin), cli(TRAIN, "kin")
    scored = cli("eval --data kin --model mokgr")
    second = cli(TRAIN, "kin", "--seed", 1)
    assert not second["cached"]
    assert cli("prep", kin) == data | {"cached": True}
    assert not cli("eval --data kin --model mokgr")["cached"]
    assert cli(TRAIN, "kin")["id"] == first["id"]  # a cache hit moves the name back
    assert cli("eval --data kin --model mokgr") == scored | {"cached": True}
    assert cli("eval --data kin --model", second["id"])["cached"]


def test_a_forced_rerun_with_the_same_seed_gives_the_same_weights(cli, kin):
    first = cli(TRAIN, kin, "--dropout", 0.2)
    weights, again = weights_of(first), cli(TRAIN, kin, "--dropout", 0.2, "--force")
    assert not again["cached"]
    assert (again["id"], weights_of(again)) == (first["id"], weights)


def test_an_edited_source_reruns_and_never_meets_the_old_model(cli, kin):
    cli(TRAIN, kin)
    original = kin.read_text()
    kin.write_text(original + "aaa\twife_of\tman-1\n")
    assert not cli("prep", kin)["cached"]
    assert "earlier version" in cli.fails("eval --model mokgr --data", kin)
    assert not cli(TRAIN, kin)["cached"]
    kin.write_text("".join(reversed(original.splitlines(keepends=True))))  # the first graph again
    assert cli(TRAIN, kin)["cached"]


def test_a_model_is_refused_on_another_dataset(cli, kin):
    cli("pretrain-gnn --epochs 0 --data", kin)
    other = kin.with_name("other.tsv")
    other.write_text(kin.read_text().replace("_of", "_to"))
    cli("prep", other)
    message = cli.fails("eval --data other --model kin/gnn")
    assert "kin" in message
    assert "other" in message


def test_a_path_keeps_the_options_of_its_last_prep(cli, kin):
    data = cli("prep --seed 5 --name tree", kin)
    model = cli(TRAIN, kin, "--seed", 9)
    assert cli("show", model["id"])["inputs"] == {"data": data["id"]}
    assert cli("show tree/mokgr")["id"] == model["id"]


def test_labels_are_found_again_from_another_folder(cli, kin, monkeypatch):
    Path("names.tsv").write_text("man-1\tAdam\n")
    data = cli("prep kin.tsv --labels names.tsv")
    monkeypatch.chdir(cli.workspace)
    assert cli("show", cli(TRAIN, kin)["id"])["inputs"] == {"data": data["id"]}


def test_flags_beat_the_file_which_beats_the_preset(cli, kin):
    Path("run.toml").write_text("width = 48\nbatch-size = 11\n")
    cli(TRAIN, kin, "--config", "run.toml")
    config = cli("show mokgr")["config"]
    assert (config["width"], config["batch_size"]) == (16, 11)


def test_python_and_the_command_line_share_results(cli, kin):
    options = {"width": 16, "max_length": 3, "epochs": 0.5, "validations": 2, "gpus": 0}
    result = kgrctl.run("train-mokgr", data=kin, workspace=cli.workspace, **options)
    assert cli(TRAIN, kin) == result.json() | {"cached": True}
    with pytest.raises(kgrctl.UserError, match="Did you mean 'width'"):
        kgrctl.run("train-mokgr", data=kin, workspace=cli.workspace, widht=3)


def test_a_moved_workspace_works_from_another_folder(cli, kin, tmp_path, monkeypatch):
    cli(TRAIN, kin)
    moved = Cli(shutil.move(cli.workspace, tmp_path / "elsewhere"))
    kin.unlink()
    monkeypatch.chdir(moved.workspace)
    assert moved("eval --data kin --model mokgr")["path"].startswith(str(moved.workspace))


@pytest.mark.parametrize("file", ["weights.h5", "manifest.json"])
@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
def test_a_damaged_artifact_is_named_and_force_repairs_it(cli, kin, file, harm):
    model = cli(TRAIN, kin)
    path = Path(model["path"]) / file
    content = path.read_bytes()
    path.unlink()
    if harm != "delete":
        changed = content.replace(b"16", b"17") if file.endswith("json") else content[:-1] + b"\1"
        path.write_bytes(changed if harm == "flip" else content[:100])
    assert f"{model['id']} is damaged" in cli.fails("eval --data kin --model mokgr")
    assert "damaged" in cli.fails(TRAIN, kin)
    assert model["id"] in cli.text("ls")
    cli(TRAIN, kin, "--force")
    assert cli("eval --data kin --model mokgr")["mrr"] > 0


def test_a_newer_format_is_refused(cli, kin):
    path = Path(cli("prep", kin)["path"]) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "format 99" in cli.fails("show kin")


def test_help_and_cache_hits_import_nothing_heavy(cli, kin):
    cli(TRAIN, kin)
    for arguments in (["--help"], cli.arguments(TRAIN, kin), cli.arguments("ls")):
        line = [sys.executable, "-X", "importtime", "-m", "kgrctl", *arguments]
        log = subprocess.run(line, capture_output=True, text=True, check=True).stderr
        imported = {row.split("|")[-1].strip() for row in log.splitlines()}
        assert "kgrctl.pipeline.runner" in imported
        assert not imported & {"torch", "numpy", "polars", "numba", "h5py"}
