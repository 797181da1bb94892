"""Run under torchrun: each task's gradients on several processes against those of one process."""

import json
from pathlib import Path

import torch
from support import random_dataset

from kgrctl.runtime import Runtime
from kgrctl.stage import Job
from kgrctl.training import collectives, launch
from kgrctl.training.loop import _Run
from kgrctl_stages.lrgcn.config import JointConfig, PredictorConfig, WalkerConfig
from kgrctl_stages.lrgcn.joint import task as joint
from kgrctl_stages.lrgcn.predictor.model import Predictor
from kgrctl_stages.lrgcn.predictor.task import PredictorTask
from kgrctl_stages.lrgcn.walker.mined import Mined
from kgrctl_stages.lrgcn.walker.task import WalkerTask
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.task import MokgrTask

DATASET, RUNTIME = random_dataset(entities=30, sizes=(63, 9, 9)), Runtime.choose(0)
COMMON = {"batch_size": 9, "clip": 0.0}  # an odd batch, so the shares are uneven
PLAIN = {"width": 16, "dropout": 0.0, "precision": "float32", **COMMON}


def mokgr():
    budgets = dict.fromkeys(["budget_start", "budget_peak", "budget_end"], 4)
    weights = {"importance_weight": 3.0, "load_weight": 3.0}
    config = MokgrConfig(width=16, noise=0.0, top_lengths=1, **budgets, **weights, **COMMON)
    return config, MokgrTask(config, DATASET, RUNTIME)


def gnn():
    config = PredictorConfig(**PLAIN, message_dropout=0.0, anchor_degree=0)
    return config, PredictorTask(Predictor(config, DATASET), DATASET, "float32")


def rl():
    config = WalkerConfig(**PLAIN, embedding_dropout=0.0, action_dropout=0.0, rollouts=2)
    return config, WalkerTask(config, DATASET, RUNTIME, gnn()[1].scorer())


def lrgcn():
    config = JointConfig(**COMMON, precision="float32", lrc=False, entropy=0.1)
    mined = Mined.mine(rl()[1].model)
    task = joint.JointTask(config, gnn()[1].model, DATASET, mined)
    task.groundings.edges.fill_(-1)  # the term that is sampled
    return config, task


def after_a_step(make):
    torch.manual_seed(0)
    config, task = make()
    run = _Run(Job(config, {}, Path(), Path(), RUNTIME), DATASET, task)
    run.step()
    grads = [0 * p if p.grad is None else p.grad for p in run.optimiser.parameters]
    flat = torch.cat([t.flatten().float() for t in (*grads, *task.model.buffers())]).nan_to_num()
    return flat.detach(), [p.grad is None for p in run.optimiser.parameters]


def main():
    launch.join()
    # Noise off: walks take the likeliest action, and every sample is of the first item.
    torch.rand = lambda *shape, **options: torch.full(
        shape if isinstance(shape[0], int) else shape[0], 0.5, **options
    )
    joint.sample = lambda weights, count: torch.zeros(count, dtype=torch.int64)
    errors = {}
    for make in (mokgr, gnn, rl, lrgcn):
        alone, unused = after_a_step(make)
        with collectives.process_group(None):
            together, unused_together = after_a_step(make)
        assert unused == unused_together
        errors[make.__name__] = float((alone - together).abs().max())
    if torch.distributed.get_rank() == 0:
        print(json.dumps(errors))


if __name__ == "__main__":
    main()
