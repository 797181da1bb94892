"""Padded steps, which a GPU records and replays, against exact ones."""

from dataclasses import replace

import pytest
import torch
from support import PAPER_MODEL, random_dataset
from torch.utils._python_dispatch import TorchDispatchMode

from kgrctl.graph import padding
from kgrctl.runtime import Runtime
from kgrctl_stages.lrgcn.config import JointConfig, PredictorConfig, WalkerConfig
from kgrctl_stages.lrgcn.joint.task import JointTask
from kgrctl_stages.lrgcn.predictor.model import Predictor, PredictorScorer
from kgrctl_stages.lrgcn.walker.mined import Mined
from kgrctl_stages.lrgcn.walker.task import WalkerTask
from kgrctl_stages.mokgr import MokgrConfig, loss
from kgrctl_stages.mokgr.context import Subgraphs
from kgrctl_stages.mokgr.task import MokgrTask

GPU = torch.cuda.is_available()
SMALL = {"width": 16, "max_length": 3, "top_lengths": 1, "noise": 0.1}
SMALL |= {"budget_start": 2, "budget_peak": 2, "budget_end": 2}
LARGE = {"edge_budget": 12, "light_profiles": True}
MOKGR = {"mokgr": {}, "paper": PAPER_MODEL, "large": LARGE, "subgraphs": {}}


@pytest.fixture(autouse=True)
def _sampled_background_if_large(request, monkeypatch):
    if "large" in request.node.name:
        monkeypatch.setattr(loss, "EXACT", {"cpu": 0, "cuda": 0})
        monkeypatch.setattr(loss, "SAMPLE", {"cpu": 16, "cuda": 16})


def task_of(kind):
    pytest.importorskip("triton")
    torch.manual_seed(0)
    runtime = Runtime.choose(int(GPU), "triton" if kind in MOKGR or GPU else "torch")
    dataset = random_dataset(entities=20, sizes=(40, 9, 9), device=runtime.device)
    if kind in MOKGR:
        task = MokgrTask(MokgrConfig(**(MOKGR[kind] | SMALL)), dataset, runtime)
        if kind == "subgraphs":
            task.context = replace(task.context, subgraphs=Subgraphs(0.4, 20))
        return task
    config = PredictorConfig(width=8, loss="bce" if kind == "bce" else "softmax", anchor_degree=4)
    model = Predictor(config, dataset).to(runtime.device)
    config = WalkerConfig(width=16, precision="float32")
    task = WalkerTask(config, dataset, runtime, PredictorScorer(model))
    if kind != "walker":
        task = JointTask(JointConfig(precision="float32"), model, dataset, Mined.mine(task.model))
    task.model.train()
    return task


def step(task, first=0):
    torch.manual_seed(0)
    parameters = [p for p in task.model.parameters() if p.requires_grad]
    value = task.loss(torch.arange(first, first + 3, device=parameters[0].device))
    found = torch.autograd.grad(value, parameters, materialize_grads=True)
    return torch.cat([t.detach().flatten().float() for t in (value, *found)])


@pytest.fixture
def poisoned(monkeypatch):
    """Fresh memory holds NaN, so that padding which reaches a result shows."""
    monkeypatch.setattr(torch.Tensor, "new_empty", _poison(torch.Tensor.new_empty))
    monkeypatch.setattr(torch, "empty_like", _poison(torch.empty_like))


def _poison(make):
    def poisoning(*given, **named):
        tensor = make(*given, **named)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    return poisoning


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [*MOKGR, "bce", "softmax"])
def test_padding_changes_no_loss_or_gradient(kind, poisoned):
    task = task_of(kind)
    exact = step(task)
    with padding.Capacities(spare=40).padding(grow=True) as overflows:
        padded = step(task)
    assert not any(overflows)
    assert (padded - exact).norm() <= (1e-2 if GPU else 1e-5) * exact.norm()


class Trace(TorchDispatchMode):
    """Records each operation's shapes, and refuses those that would read from a GPU."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        masks = args[1] if operation.__name__.startswith(("index.", "index_put")) else ()
        assert not any(mask is not None and mask.dtype == torch.bool for mask in masks)
        assert torch.Tag.data_dependent_output not in operation.tags, operation
        assert torch.Tag.dynamic_output_shape not in operation.tags or masks, operation
        assert operation != torch.ops.aten.lift_fresh.default, "a copy from the host"
        self.operations.append((operation, [a.shape for a in args if torch.is_tensor(a)]))
        return operation(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [*MOKGR, "walker", "bce", "softmax"])
def test_padded_steps_keep_their_shapes_read_nothing_back_and_survive_overflow(kind):
    task, capacities = task_of(kind), padding.Capacities(margin=0.5, spare=3)
    assert task.replayable
    step(task)
    with capacities.padding(grow=True):
        step(task)
    traces = Trace(), Trace()
    for start, trace in enumerate(traces):
        with trace, capacities.padding() as overflows:
            step(task, 3 * start)
            task.after_backward()
        assert any(overflows)
    assert traces[0].operations == traces[1].operations


def test_capacities_grow_and_never_shrink():
    capacities, mask = padding.Capacities(margin=1, spare=1), torch.arange(9) % 3 == 0
    for given, expected in ((mask, [0, 3, 6, 9]), (mask & False, [9] * 4)):
        with capacities.padding(grow=True):
            assert padding.places(given).tolist() == expected
    with capacities.padding() as overflows:
        assert padding.places(~mask).tolist() == [1, 2, 4, 5]
    assert overflows == [True]
