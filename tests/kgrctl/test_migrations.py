"""What format 1 stored, as today's code reads it. `test_stored.py` runs whole workspaces."""

import json
import shutil

import pytest
from support import ROOT, save

import kgrctl
from kgrctl import Workspace
from kgrctl.store import digest, file_digest
from kgrctl.store.migrations import FORMAT, current_names


@pytest.fixture
def old(cli):
    shutil.copytree(ROOT / "tests/stored/0.1.0", cli.workspace)
    return Workspace(cli.workspace)


def test_options_that_came_later_have_their_earlier_values(old):
    model = old.open(old.resolve("kin/mokgr"))
    assert "query_rank" not in model.config
    config = kgrctl.load("kin", "mokgr", workspace=old, gpus=0).engine.scorer.model.config
    assert (config.query_rank, config.deep_profiles) == (0, False)


def test_paths_own_their_names_and_keep_their_labels():
    sources = {"/data/kin.tsv": {"name": "kin@0.5", "options": {"labels": "/a.tsv,/b.tsv"}}}
    names = current_names({"format": 1, "datasets": {}, "artifacts": {}, "sources": sources})
    assert (names["format"], set(names["origins"])) == (FORMAT, {"kin", "kin@0.5"})
    assert names["sources"]["/data/kin.tsv"]["options"] == {"labels": ["/a.tsv", "/b.tsv"]}


def test_an_unchanged_file_keeps_its_old_split_and_models_until_prep(cli, old):
    """The file only has to have the hash that the stored dataset was read from."""
    path, data = save("kin.tsv", "a\tr\tb\n"), old.open(old.resolve("kin"))
    data.manifest["request"]["source"]["train"][1] = file_digest(path)
    manifest = data.manifest | {"checksum": digest(data.manifest)}
    (data.path / "manifest.json").write_text(json.dumps(manifest))
    names = json.loads((old.root / "names.json").read_text())
    names["sources"] = {str(path): {"name": "kin", "options": {}}}
    (old.root / "names.json").write_text(json.dumps(names))
    assert cli("eval --model lrgcn --gpus 0 --data", path)["mrr"] > 0
    assert cli("prep", path)["name"] == "kin"
    assert "earlier version" in cli.fails("eval --model lrgcn --data", path)
