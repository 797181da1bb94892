"""The MRR that MoKGR reaches on doubling budgets, until it passes a goal.

Usage: python ours_learning.py DATA GOAL FIRST_SECONDS LAST_SECONDS. Each budget is a run from
scratch, charged with all of its stage's time, validation included. An uncharged run compiles.
"""

from harness import DEVICE, judge, run

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.scoring import load_scorer


def main(data, goal, seconds, last):
    dataset, curve = Dataset.load(kgrctl.run("prep", source=data).artifact, DEVICE), []
    kgrctl.run("train-mokgr", data=data, start="scratch", epochs=1e-6)
    seconds = float(seconds)
    while seconds <= float(last) and not (curve and curve[-1]["mrr"] >= float(goal)):
        model = kgrctl.run(
            "train-mokgr", data=data, start="scratch", max_minutes=seconds / 60, validations=1
        )
        scorer = load_scorer(model.artifact, dataset, Runtime.choose())
        took = model.artifact.manifest["seconds"]
        curve.append({"mrr": judge(scorer, dataset, None), "seconds": took})
        seconds *= 2
    return curve


if __name__ == "__main__":
    run(main)
