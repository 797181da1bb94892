"""Time MoKGR's training steps from scratch and its ranking, with and without unreachable entities.

Usage: python steps.py DATA STEPS EXTRA... It runs on this version and on release 0.2.0. It times a
round for each line of input, so two processes can take turns on a machine whose speed drifts.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.ranking import rank
from kgrctl.runtime import Runtime
from kgrctl.stage import Job
from kgrctl.training.loop import _Run
from kgrctl_stages.mokgr import stage
from kgrctl_stages.mokgr.task import MokgrTask


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def timer(config, dataset, runtime, steps):
    """A function that trains on the same batches from the same weights, then ranks."""
    torch.manual_seed(0)
    task = MokgrTask(config, dataset, runtime)
    for gate in task.model.pruning_gates:  # chance must not decide which experts do the work
        gate.experts.weight.data.zero_()
    run = _Run(Job(config, {}, Path(), Path(), runtime), dataset, task)
    start, valid = run.snapshot(), dataset.shuffled_valid()[: 2 * steps * config.batch_size]
    queries, known = len(valid[:, :2].unique(dim=0)), dataset.known_answers

    def rates():
        task.model.load_state_dict(start)
        scorer, run.state.step = task.scorer(), 0
        ranking = seconds(lambda: rank(scorer, valid, known))
        training = seconds(lambda: [run.step() for _ in range(steps)])
        return {"trained": steps * config.batch_size / training, "ranked": queries / ranking}

    return rates


def main(data, steps, *extras):
    runtime, prepared = Runtime.choose(), kgrctl.run("prep", source=data).artifact
    config = stage.config.of(
        stage.preset({"start": "scratch"}, prepared.results, runtime.device.type)
    )
    config = replace(config, top_lengths=config.max_length)  # every query runs every layer
    dataset = Dataset.load(prepared, runtime.device)
    graphs = {x: replace(dataset, entities=dataset.entities + int(x)) for x in extras}
    timers = {x: timer(config, graph, runtime, int(steps)) for x, graph in graphs.items()}
    for _ in sys.stdin:
        if watch := sys.modules.get("kgrctl.kernels.contention"):
            watch.share_cores.last = None  # the other process's turn is over, and is no load
        print(json.dumps({x: rates() for x, rates in timers.items()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
