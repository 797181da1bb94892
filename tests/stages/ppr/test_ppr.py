from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from support import QUICK, as_folder, dataset_of, random_dataset

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.graph.pagerank import Subgraphs
from kgrctl.kernels import Kernels
from kgrctl.runtime import Runtime
from kgrctl.scoring import load_own_scorer
from kgrctl.store.arrays import read_arrays


@pytest.fixture
def sparse(cli, tmp_path):
    """A prepared graph with a hub, parallel edges, a self-loop and isolated entities."""
    dataset = random_dataset(60, 2, (70, 30, 5))
    extra = [[0, 0, i] for i in range(20)] + [[0, 1, 1]]
    folder = as_folder(tmp_path / "sparse", dataset, train=dataset.train.tolist() + extra)
    artifact = kgrctl.run("prep", source=folder, workspace=cli.workspace).artifact
    return Dataset.load(artifact, torch.device("cpu"))


def exact(dataset):
    graph = nx.MultiDiGraph(dataset.directed(dataset.train)[:, ::2].tolist())
    graph.add_nodes_from(range(dataset.entities))
    rows = (nx.pagerank(graph, 0.85, {s: 1}, 1000, 1e-11) for s in range(dataset.entities))
    return np.array([[row[e] for e in range(dataset.entities)] for row in rows])


def dense(result):
    lists = read_arrays(Path(result["path"]) / "ppr.h5")
    scores = np.zeros((len(lists["entity"]),) * 2)
    np.add.at(scores, (np.arange(len(scores))[:, None], lists["entity"]), lists["score"])
    return scores


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5])
@pytest.mark.parametrize("backend", ["numba", "torch"])  # push, and the GPU's power iteration
def test_scores_match_networkx_within_the_stated_error(cli, sparse, backend, tolerance):
    error = exact(sparse) - dense(
        cli(f"ppr --data sparse --backend {backend} --tolerance {tolerance}")
    )
    assert (sparse.degree == 0).any()
    assert error.min() > -1e-6
    assert (error <= tolerance * sparse.degree.clamp(min=1).numpy() + 1e-6).all()


def test_only_the_top_entities_are_stored(cli, sparse):
    result = cli("ppr --data sparse --top 5 --tolerance 1e-6")
    stored = np.sort(dense(result))[:, -6:]
    np.testing.assert_allclose(stored[:, 1:], np.sort(exact(sparse))[:, -5:], atol=1e-4)
    assert not stored[:, 0].any()
    assert result["bytes"] == (Path(result["path"]) / "ppr.h5").stat().st_size


def test_subgraphs_keep_the_reported_share_of_answers(cli, sparse):
    result = kgrctl.run("ppr", data="sparse", workspace=cli.workspace, coverage=0.8)
    subject, _, answer = sparse.directed(sparse.valid).T
    inside = Subgraphs.open(result.artifact, sparse.graph, Kernels(), same_graph=True)(subject)
    reachable = torch.tensor(exact(sparse))[subject, answer] > 1e-9
    assert (inside.sum(1) == result["subgraph"]).all()
    assert result["subgraph"] < sparse.entities
    assert inside[range(len(answer)), answer][reachable].float().mean() >= result["coverage"] - 1e-6
    assert result["coverage"] >= 0.8


def test_mokgr_stays_within_each_subjects_subgraph(cli, sparse):
    cli("ppr --data sparse --coverage 0.1")
    trained = cli(f"train-mokgr {QUICK} --data sparse --subgraphs --no-profiles")
    model = kgrctl.Workspace(cli.workspace).open(trained["id"])
    scorer, subject = (
        load_own_scorer(model, sparse, Runtime.choose(0)),
        torch.arange(sparse.entities),
    )
    reached = scorer(subject, 0 * subject) != 0
    assert not (reached & ~scorer.world.subgraphs(subject)).fill_diagonal_(False).any()
    assert reached.sum(1).max() == trained["upstream"]["ppr"]["subgraph"]


def test_subgraphs_are_made_when_asked_for(cli, kin):
    assert not cli(f"train-mokgr {QUICK} --subgraphs --data", kin)["upstream"]["ppr"]["cached"]
    assert cli("predict --data kin --head woman-0 --relation wife_of")["answers"]


def test_without_lists_the_vector_is_computed_whole():
    graph = dataset_of([[i, 0, i + 1] for i in range(9)]).graph
    inside = Subgraphs(graph, Kernels(), None, size=3)(torch.tensor([0, 5]))
    assert inside.nonzero()[:, 1].tolist() == [0, 1, 2, 4, 5, 6]
