"""Time one of our training stages on untrained weights, as the peers are timed.

Usage: python ours.py STAGE DATA STEPS OPTIONS_JSON. The last line printed is JSON.
"""

import json
import sys
from tempfile import TemporaryDirectory

from harness import peak_gb

import kgrctl


def main(workspace, stage, data, steps, options):
    options = json.loads(options) | {"workspace": workspace, "data": data, "validations": 1}
    size = kgrctl.run("prep", source=data, workspace=workspace)["train"]
    epochs = int(steps) * options["batch_size"] / (2 * size)
    trained = kgrctl.run(stage, epochs=epochs, **options)
    ranked = kgrctl.run("eval", data=data, model=trained.name, split="valid", workspace=workspace)
    rates = {"trained": trained["train_queries_per_s"], "evaluated": ranked["queries_per_s"]}
    print(json.dumps(rates | {"peak_gb": peak_gb()}))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(scratch, *sys.argv[1:])
