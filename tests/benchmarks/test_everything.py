"""Every stage and model on eight graphs: wall time through the CLI and the API, and rates.

Training is cut to a few seconds, so a command's time is mostly what surrounds it.
"""

import time

import polars as pl
import pytest
from support import SHARED, Cli, write_triples

import kgrctl
from kgrctl_stages.commands.demo import family_tree

REGISTERED = ["family", "wn18rr", "fb15k237", "nell23k", "codex-s"]
FOLDERS = ["nell995", "yago3-10-quarter"]
BRIEF = {"max_minutes": 0.04, "validations": 1}
MODELS = {
    "mokgr": "train-mokgr",
    "gnn": "pretrain-gnn",
    "rl": "pretrain-rl",
    "lrgcn": "train-lrgcn",
}


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


@pytest.mark.parametrize("graph", [*REGISTERED, *FOLDERS, "generated"])
def test_stages(benchmark, record, mirror, tmp_path, graph):
    """No preset was tuned on CoDEx-S, or on the generated family tree."""
    source = SHARED / "folders" / graph if graph in FOLDERS else graph
    if graph == "generated":
        source = write_triples(tmp_path / "tree.tsv", family_tree(couples=1000))
    cli, workspace = Cli(tmp_path / "cli"), tmp_path / "api"

    def both(stage, *positional, **options):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        process, start = cli.spawn(stage, *positional, *flags), time.perf_counter()
        _, errors = process.communicate()
        seconds = {"CLI s": time.perf_counter() - start}
        assert process.returncode == 0, errors
        if stage == "predict":
            asked = {key: options[key] for key in ("head", "relation")}
            result, took = timed(
                lambda: kgrctl.load(data, options["model"], workspace=workspace).predict(**asked)
            )
        else:
            options |= {"source": positional[0]} if positional else {}
            result, took = timed(lambda: kgrctl.run(stage, workspace=workspace, **options))
        return result, seconds | {"API s": took}

    prepared, seconds = benchmark.pedantic(both, ["prep", source], rounds=1)
    data = prepared.name
    record(prep=seconds, ppr=both("ppr", data=data)[1])
    for model, stage in MODELS.items():
        trained, seconds = both(
            stage, data=data, **BRIEF, **{"mined": 1000} if model == "rl" else {}
        )
        record(**{stage: seconds | {"queries/s": trained["train_queries_per_s"]}})
        if model != "lrgcn":  # it ranks as its predictor does
            ranked, seconds = both("eval", data=data, model=model, sample=200)
            record(**{f"eval {model}": seconds | {"queries/s": ranked["queries_per_s"]}})
    head, relation = pl.read_ipc(ranked.artifact.path / "ranks.arrow").row(0)[:2]
    record(predict=both("predict", data=data, model="mokgr", head=head, relation=relation)[1])
