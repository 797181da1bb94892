"""Count a generated graph's statistics and rules. Usage: python counting.py TRIPLES RELATIONS

The memory is what that adds to the process, beyond the graph's own index.
"""

import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import torch
from harness import run, timed

from kgrctl.graph.adjacency import Graph
from kgrctl.pipeline.machine import release_freed_memory
from kgrctl.rules.mining import Rules
from kgrctl_stages.mokgr.pretrained.statistics import Statistics

sys.path.append(str(Path(__file__).parents[2] / "helpers"))


def generated(triples, relations):
    from graphs import skewed_ends

    draw = np.random.default_rng(0)
    head, tail = skewed_ends(draw, triples // 8, triples, 0.04)
    relation = (relations * draw.random(triples) ** 3).astype(np.int64)
    return Graph.build(torch.tensor(np.stack([head, relation, tail], 1)), triples // 8, relations)


def count(graph):
    return Statistics.count(graph), Rules.mine(graph)


def main(triples, relations):
    count(generated(1000, 3))  # load the kernels
    graph, process, done = (
        generated(int(triples), int(relations)),
        psutil.Process(),
        threading.Event(),
    )
    release_freed_memory()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds = timed(lambda: count(graph))
    done.set()
    return {
        "seconds": seconds,
        "added_gb": (max(*sizes, process.memory_info().rss) - sizes[0]) / 1e9,
    }


if __name__ == "__main__":
    run(main)
