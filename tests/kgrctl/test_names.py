"""An artifact never changes, names follow the graph, and two paths are two datasets."""

import json
import shutil
from pathlib import Path

import pytest
from support import QUICK, as_csv, named_splits, save, write_splits, write_triples

from kgrctl import Workspace

TRAIN = f"train-mokgr {QUICK} --data"
ASK = "predict --head man-1 --relation father_of --data"


def names(cli):
    return dict(Workspace(cli.workspace).names().current())


@pytest.mark.usefixtures("mirror")
def test_a_copy_of_a_benchmark_does_not_replace_it(cli):
    first = cli("prep umls")
    copy = cli("prep", write_splits(Path("copy"), **named_splits(first)))
    assert (copy["graph"], copy["benchmark"]) == (first["graph"], None)
    assert cli("prep umls") == first | {"cached": True}
    assert cli("show umls")["results"]["benchmark"] == "umls"


def test_a_resaved_file_changes_no_manifest_but_tells_its_own_reading(cli, kin):
    first = cli("prep", kin)
    manifest = Path(first["path"], "manifest.json").read_bytes()
    rows = [line.split("\t") for line in kin.read_text().splitlines()]
    again = save("again.csv", as_csv([("s", "p", "o"), *rows, rows[0]]))
    for result in (cli("prep", again), cli("prep", again)):
        assert (result["id"], result["duplicates"]) == (first["id"], 1)
        assert result["read_as"]["columns"]["head"] == "s"
    assert Path(first["path"], "manifest.json").read_bytes() == manifest


def test_attributes_change_no_models_name_and_rerun_nothing(cli, kin):
    model, scored = cli(TRAIN, kin), cli("eval --data kin --model mokgr")
    cli("prep", kin, "--nodes", save("nodes.csv", "id,type,name\nman-1,Man,Adam\n"))
    assert names(cli)["kin/mokgr"] == model["id"]
    assert cli(TRAIN, "kin") == model | {"cached": True}
    assert cli("eval --data kin --model mokgr") == scored | {"cached": True}
    assert "kin/mokgr" in cli.fails("rm kin")
    second = cli(TRAIN, "kin", "--seed", 1)
    cli("prep", kin)
    assert names(cli)["kin/mokgr"] == second["id"]


def test_another_path_is_another_dataset(cli, kin):
    cli(TRAIN, kin)
    before = names(cli)
    other = save("elsewhere/kin.tsv", kin.read_text() + "man-1\tfather_of\tbaby\n")
    assert cli(ASK, other)["model"] == "pretrained"
    assert cli(ASK, other, "--model", "kin/mokgr")["applied_to_new_graph"]
    assert cli("prep", other)["name"] == "kin-2"
    assert names(cli).items() >= before.items()
    assert cli("prep --name kin", other)["name"] == "kin"
    assert cli("prep", kin)["name"] != "kin"


@pytest.mark.parametrize(
    "command",
    [ASK, "eval --model kin/mokgr --data", "report --model kin/mokgr --explained 2 --data"],
)
def test_reading_an_updated_export_moves_no_name(cli, kin, command):
    cli(TRAIN, kin)
    cli("eval --data kin --model mokgr --sample 2")
    before = names(cli)
    kin.write_text(kin.read_text() + "man-1\tfather_of\tbaby\n")
    cli.invoke(command, kin)
    assert names(cli) == before
    assert cli("eval --data kin --model mokgr")["mrr"] > 0


def test_a_moved_file_keeps_its_name_and_models(cli, kin):
    cli(TRAIN, kin)
    Path("moved").mkdir()
    assert not cli(ASK, shutil.move(kin, "moved"))["applied_to_new_graph"]


@pytest.mark.parametrize("field", ["datasets", "artifacts", "sources", "origins", "format"])
@pytest.mark.parametrize("value", [None, [1], {"kin": None}, {"kin": []}, {"kin": {"name": 3}}])
def test_a_damaged_list_of_names(cli, field, value):
    cli("prep", write_triples(Path("kin.tsv"), [("a", "r", "b")]))
    path = cli.workspace / "names.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: value}))
    assert "names.json is damaged" in cli.fails("ls")
