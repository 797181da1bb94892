import pytest
import torch
from support import QUICK, as_folder, dataset_of, random_dataset

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.kernels import Kernels, View
from kgrctl.kernels.reaching import personalised_pagerank
from kgrctl.runtime import Runtime
from kgrctl.scoring import load_own_scorer


@pytest.fixture
def sparse(cli, tmp_path):
    """A prepared graph with a hub, parallel edges, a self-loop and isolated entities."""
    dataset = random_dataset(60, 2, (70, 30, 5))
    extra = [[0, 0, i] for i in range(20)] + [[0, 1, 1]]
    folder = as_folder(tmp_path / "sparse", dataset, train=dataset.train.tolist() + extra)
    artifact = kgrctl.run("prep", source=folder, workspace=cli.workspace).artifact
    return Dataset.load(artifact, torch.device("cpu"))


def test_subgraphs_keep_the_reported_share_of_answers(cli, sparse):
    result = cli("ppr --data sparse --coverage 0.8")
    subject, _, answer = sparse.directed(sparse.valid).T
    view, query = View.whole(sparse.graph, len(subject)), torch.arange(len(subject))
    nodes, _ = personalised_pagerank(Kernels(), view, subject, result["subgraph"], 10**4)
    inside = (nodes.find(query, answer, sparse.entities) >= 0).float().mean()
    assert nodes.counts.max() == result["subgraph"] < sparse.entities
    assert inside == pytest.approx(result["coverage"] * result["reachable"], abs=0.04)
    assert result["coverage"] >= 0.8
    assert cli("ppr --data sparse --top 5")["subgraph"] <= 5


def test_mokgr_stays_within_each_subjects_subgraph(cli, sparse):
    cli("ppr --data sparse --coverage 0.1")
    trained = cli(f"train-mokgr {QUICK} --data sparse --subgraphs --no-profiles")
    model, size = (
        kgrctl.Workspace(cli.workspace).open(trained["id"]),
        trained["upstream"]["ppr"]["subgraph"],
    )
    scorer, subject = (
        load_own_scorer(model, sparse, Runtime.choose(0)),
        torch.arange(sparse.entities),
    )
    reached = scorer(subject, 0 * subject) != 0
    nodes, _ = personalised_pagerank(
        Kernels(), View.whole(sparse.graph, len(subject)), subject, size, 10**4
    )
    assert (nodes.find(*reached.nonzero().T, sparse.entities) >= 0).all()
    assert reached.sum(1).max() == size


def test_subgraphs_are_made_when_asked_for(cli, kin):
    assert not cli(f"train-mokgr {QUICK} --subgraphs --data", kin)["upstream"]["ppr"]["cached"]
    assert cli("predict --data kin --head woman-0 --relation wife_of")["answers"]


def test_a_hidden_edge_brings_no_answer_into_the_subgraph():
    graph = dataset_of([[i, 0, i + 1] for i in range(9)]).graph
    view = View.without(graph, torch.tensor([[5, 0, 6]]))
    nodes, _ = personalised_pagerank(Kernels(), view, torch.tensor([5]), 3, 99)
    assert nodes.entity.tolist() == [5, 4, 3]
