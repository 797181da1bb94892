"""Time one of our training stages on untrained weights, as the peers are timed.

Usage: python ours.py STAGE DATA STEPS OPTIONS_JSON
"""

import json

from harness import peak_gb, run

import kgrctl


def main(stage, data, steps, options):
    options = json.loads(options) | {"data": data, "validations": 1}
    size, batch = kgrctl.run("prep", source=data)["train"], options["batch_size"]
    trained = kgrctl.run(stage, epochs=int(steps) * batch / (2 * size), **options)
    how = {
        "split": "valid",
        "sample": 3000,
        "batch_size": batch if stage == "train-mokgr" else None,
    }
    ranked = kgrctl.run("eval", data=data, model=trained.name, **how)
    rates = {"trained": trained["train_queries_per_s"], "evaluated": ranked["queries_per_s"]}
    return rates | {"peak_gb": peak_gb()}


if __name__ == "__main__":
    run(main)
