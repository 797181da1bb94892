"""A large graph's adjacency is kept on disk, and a command hashes each file once."""

import hashlib
from collections import Counter
from dataclasses import fields, replace

import pytest
import torch
from support import QUICK

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.graph import dataset as dataset_module
from kgrctl.graph.adjacency import Graph


@pytest.fixture
def load(cli, kin, monkeypatch):
    monkeypatch.setattr(dataset_module, "WORTH_STORING", 0)
    artifact = kgrctl.run("prep", source=kin, workspace=cli.workspace).artifact
    return lambda: Dataset.load(artifact, torch.device("cpu"))


def assert_indexed_rightly(dataset):
    fresh = replace(dataset, artifact=None)
    for stored, built in ((dataset.graph, fresh.graph), (dataset.profiles, fresh.profiles)):
        for field in fields(built):
            torch.testing.assert_close(getattr(stored, field.name), getattr(built, field.name))


def test_a_second_command_maps_the_indexes_and_builds_none(load, monkeypatch):
    assert_indexed_rightly(load())
    edges = len(load().graph.target)
    monkeypatch.setattr(Graph, "build", None)
    assert (len(load().graph.target), len(load().profiles.members)) == (edges, load().entities)
    assert load().graph.keys.data_ptr() % 8 == 0


def test_a_changed_graph_never_gets_the_stored_index(load):
    whole = load()
    assert_indexed_rightly(whole)
    changed = whole.with_every_fact(), whole.without(whole.train[0])
    for dataset in (*changed, replace(whole, train=whole.train[5:]), load()):
        assert_indexed_rightly(dataset)


def test_a_damaged_index_is_built_anew_and_rm_removes_it(cli, load):
    assert_indexed_rightly(load())
    for path in (files := list(cli.workspace.glob("indexes/*/*"))):
        path.write_bytes(path.read_bytes()[:-8] + b"\xff" * 8)
    assert_indexed_rightly(load())
    assert len(files) == len(list(cli.workspace.glob("indexes/*/*"))) == 2
    cli("rm kin")
    assert not list(cli.workspace.glob("indexes/*"))


def test_a_workspace_that_cannot_keep_indexes_still_works(cli, load):
    (cli.workspace / "indexes").touch()
    assert_indexed_rightly(load())


def test_a_command_hashes_each_file_once(cli, kin, monkeypatch):
    cli(f"train-mokgr {QUICK} --data", kin)
    hashed, real = Counter(), hashlib.file_digest

    def counting(file, name):
        hashed[file.name] += 1
        return real(file, name)

    monkeypatch.setattr(hashlib, "file_digest", counting)
    for command in ("predict --head man-1 --relation uncle_of", "eval --model mokgr"):
        hashed.clear()
        cli(f"{command} --data", kin)
        assert hashed[str(kin)] == max(hashed.values()) == 1
