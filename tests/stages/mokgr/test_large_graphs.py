"""What a large graph gets must agree with what a small one does, and never touch every entity."""

from dataclasses import replace

import polars as pl
import pytest
import torch
from support import QUICK, dataset_of, random_dataset
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import kgrctl
from kgrctl.inference import scores
from kgrctl.inference.counting import AnswerCounts, Backed
from kgrctl.inference.engine import Engine
from kgrctl.kernels import Kernels
from kgrctl.kernels.cpu import NumbaKernels
from kgrctl.ranking import rank
from kgrctl.runtime import Runtime
from kgrctl_stages.mokgr import MokgrConfig, loss
from kgrctl_stages.mokgr.task import MokgrTask

SMALL = {"width": 16, "max_length": 3, "noise": 0.0}
SMALL |= {"budget_start": 2, "budget_peak": 2, "budget_end": 2}


def task_on(dataset, **options):
    torch.manual_seed(0)
    task = MokgrTask(MokgrConfig(**SMALL | options), dataset, Runtime.choose(0))
    if task.model.profiles:
        task.model.profiles.own.data.normal_()
    return task


def as_if_large(monkeypatch):
    for kind in (Kernels, NumbaKernels):
        monkeypatch.setattr(kind, "walks_up_to", 0)
    monkeypatch.setitem(scores.FEW_ENTITIES, "cpu", 0)


def gradients(task, batch):
    value = task.loss(batch)
    found = torch.autograd.grad(value, list(task.model.parameters()), materialize_grads=True)
    return torch.cat([t.detach().flatten().float() for t in (value, *found)])


def test_every_command_gives_the_dense_results(trained, monkeypatch):
    def results():
        trained("blend --data kin --force --model mokgr,second,rl")
        for name in ("mokgr", "rl", "blend"):
            found = kgrctl.run(
                "eval", data="kin", model=name, force=True, workspace=trained.workspace
            )
            yield pl.read_ipc(found.artifact.path / "ranks.arrow")
            model = kgrctl.load("kin", name, workspace=trained.workspace)
            ask = {"head": "man-1", "relation": "uncle_of", "top": 40}
            yield model.predict(**ask, include_known=True).select("entity", "score", "known")
            yield model.predict(**ask, explain=True, candidates=["man-3", "man-9"])["paths"]

    dense = list(results())
    as_if_large(monkeypatch)
    assert all(a.equals(b) for a, b in zip(results(), dense, strict=True))


@pytest.mark.parametrize("options", [{}, {"filtered_loss": False}, {"profiles": False}])
def test_the_loss_is_the_softmax_over_all_entities(options):
    dataset = random_dataset(entities=90, sizes=(120, 9, 9))
    task = task_on(dataset, **options, decoys=0, importance_weight=0, load_weight=0)
    triples, _ = task.questions(batch := torch.arange(30))
    found = task.loss(batch)
    table = task.scorer().without(triples)
    own = table[batch, triples[:, 2]]
    if task.config.filtered_loss:
        table[dataset.train_answers.lookup(*triples.T[:2])] = -torch.inf
        table[batch, triples[:, 2]] = own
    torch.testing.assert_close(found, (table.logsumexp(1) - own).mean())


@pytest.mark.parametrize("options", [{}, {"light_profiles": True}, {"profiles": False}])
def test_a_sampled_background_tends_to_the_exact_one(options, monkeypatch):
    dataset, batch = random_dataset(entities=90, sizes=(120, 9, 9)), torch.arange(30)
    exact = gradients(task_on(dataset, **options), batch)
    monkeypatch.setitem(loss.EXACT, "cpu", 0)
    monkeypatch.setitem(loss.SAMPLE, "cpu", 5 * len(dataset.graph.target))  # each edge five times
    task = task_on(dataset, **options)
    assert not task.exact
    assert (gradients(task, batch) - exact).norm() < 1e-4 * exact.norm()


class Largest(TorchDispatchMode):
    """Finds the largest tensor that is made or changed. A view costs nothing."""

    elements = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            sizes = (t.numel() for t in tree_leaves(result) if torch.is_tensor(t))
            self.elements = max([self.elements, *sizes])
        return result


@pytest.mark.parametrize("options", [{}, {"edge_budget": 64, "light_profiles": True}])
def test_no_query_or_step_makes_a_tensor_as_large_as_the_graph(options):
    small = random_dataset()
    dataset = replace(small, entities=400_000)
    task, valid = task_on(dataset, **options), dataset.directed(dataset.valid)[:4]
    known, counts = dataset.fitting_answers, AnswerCounts(dataset)
    task.loss(torch.arange(8))  # the kernels' blank tables are made once, like the indexes
    with Largest() as largest:
        gradients(task, torch.arange(4))
        scorer = Backed(task.scorer(), counts, 0.5)
        rank(scorer, valid, known, missing=dataset.answers(dataset.valid))
        Engine(scorer, dataset).best(*valid.T[:2], top=50, include_known=True)
    assert largest.elements < 40_000


def test_a_hub_costs_no_more_than_the_edge_budget():
    dataset = dataset_of([[i, i % 2, 0] for i in range(1, 200_000)] + [[1, 0, 2]], [[1, 1, 3]])
    task = task_on(dataset, edge_budget=64, light_profiles=True, skip_isolated=False)
    with Largest() as largest:
        gradients(task, torch.tensor([0, 1, 300_000]))  # the last asks for the hub's neighbours
        task.scorer().scores(torch.tensor([[0, 2], [5, 1]]))
    assert largest.elements < 40_000


def test_an_edge_budget_from_training_to_explanations(cli, kin):
    cli(f"train-mokgr {QUICK} --epochs 2 --edge-budget 64 --light-profiles --data", kin)
    result = cli("eval --data kin --model mokgr")
    assert result["mrr"] > 1.5 * result["baseline"]["mrr"]
    model = kgrctl.load("kin", workspace=cli.workspace)
    facts = set(map(tuple, model.dataset.named(model.dataset.train).rows()))
    paths = model.predict(head="man-1", relation="uncle_of", top=1, explain=True)["paths"][0]
    assert len(paths)
    assert {tuple(step) for path in paths for step in path["triples"]} <= facts
