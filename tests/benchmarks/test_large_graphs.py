"""A query costs what it reaches. Release 0.2.0 is timed beside this version, on the same splits."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import polars as pl
import pytest
import torch
from graphs import wikikg2_like, yago_like
from support import SHARED, Cli, measured

from kgrctl import Workspace
from kgrctl.dataset import Dataset

MILLION = "1000000"
pytestmark = pytest.mark.usefixtures("mirror")


def ratios(ours, theirs):
    return {key: ours[key] / theirs[key] for key in ours if key in theirs}


def run_through(workspace, folder, minutes, sample, env=None, start="scratch"):
    """Train for a time, and rank a sample of the test triples. The release has no --start."""
    cli, start = Cli(workspace), "" if env else f"--start {start}"
    measured(cli, "prep --name graph", folder, env=env)
    trained, cost = measured(
        cli, f"train-mokgr --data graph --max-minutes {minutes} {start}", env=env
    )
    ranked, ranking = measured(cli, f"eval --data graph --model mokgr --sample {sample}", env=env)
    return {
        "trained": trained["train_queries_per_s"],
        "ranked": ranked["queries_per_s"],
        "mrr": ranked["mrr"],
        "counting": ranked["baseline"]["mrr"],
        "seconds": cost["seconds"],
        "peak_gb": max(cost["peak_gb"], ranking["peak_gb"]),
    }


def in_turns(*commands, rounds=11):
    """Each process's figures for each round of `steps.py`, less a first that warms it up."""
    script, pipes = Path(__file__).with_name("peers") / "steps.py", {"stdin": PIPE, "stdout": PIPE}
    with ExitStack() as stack:
        processes = [
            stack.enter_context(Popen([sys.executable, script, *words], env=env, **pipes))
            for words, env in commands
        ]

        def turn(process):
            os.write(process.stdin.fileno(), b"\n")
            return json.loads(process.stdout.readline())

        return [list(map(turn, processes)) for _ in range(1 + rounds)][1:]


def medians(rows):
    return pl.DataFrame(rows).median().row(0, named=True)


@pytest.mark.parametrize("data", ["family", "wn18rr", "fb15k237", "nell23k", "umls"])
def test_steps_and_unreachable_entities(benchmark, record, release, data):
    words = data, {"fb15k237": "1", "wn18rr": "3", "umls": "12"}.get(data, "6"), "0"
    both = ([*words, MILLION], None), (words, release)
    rounds = benchmark.pedantic(in_turns, both, rounds=1)
    figures = {
        "ours": medians(ours["0"] for ours, _ in rounds),
        "over 0.2.0": medians(ratios(ours["0"], theirs["0"]) for ours, theirs in rounds),
        "time with a million more": medians(ratios(x["0"], x[MILLION]) for x, _ in rounds),
    }
    record(**figures)
    assert figures["ours"]["ranked"] > 0


def test_unreachable_entities_in_the_release(benchmark, record, release):
    command = ["wn18rr", "1", "0", MILLION], release
    rounds = benchmark.pedantic(in_turns, [command], {"rounds": 3}, rounds=1)
    slower = medians(ratios(x["0"], x[MILLION]) for (x,) in rounds)
    record(**{"time with a million more": slower})
    assert slower["ranked"] > 0


def test_human_genes(benchmark, record, cli, release, tmp_path):
    """The release cannot read that folder, so both get the splits that this version makes."""
    made = cli("prep", SHARED / "folders" / "human-genes")
    dataset = Dataset.load(Workspace(cli.workspace).open(made["id"]), torch.device("cpu"))
    (folder := tmp_path / "genes").mkdir()
    for split in ("train", "valid", "test"):
        rows = dataset.named(getattr(dataset, split))
        rows.write_csv(folder / f"{split}.txt", separator="\t", include_header=False)
    ours = benchmark.pedantic(run_through, (tmp_path / "ours", folder, 5, 5000), rounds=1)
    theirs = run_through(tmp_path / "theirs", folder, 1.5, 1000, release)
    record(ours=ours, release=theirs, ratios=ratios(ours, theirs))
    assert ours["mrr"] > 2 * ours["counting"]


def test_a_graph_of_wikikg2s_size_and_a_first_answer(benchmark, record, tmp_path):
    genes = run_through(tmp_path / "genes", SHARED / "folders" / "human-genes", 0.75, 1000)
    ask = "predict --data graph --head gene:7157 --relation involved_in"
    genes["first answer"] = measured(Cli(tmp_path / "genes"), ask)[1]["seconds"]
    given = tmp_path / "huge", wikikg2_like(tmp_path / "wiki"), 2, 100
    huge = benchmark.pedantic(run_through, given, rounds=1)
    record(genes=genes, wikikg2=huge, ratios=ratios(huge, genes))
    assert huge["mrr"] >= huge["counting"]


def test_human_genes_from_the_pretrained_model(benchmark, record, tmp_path):
    """It reads the graph's types."""
    given = tmp_path / "genes", SHARED / "folders" / "human-genes", 1.5, 2000, None, "pretrained"
    genes = benchmark.pedantic(run_through, given, rounds=1)
    ask = "predict --data graph --head gene:7157 --relation involved_in"
    for answer in ("first answer", "again"):
        genes[answer] = measured(Cli(tmp_path / "genes"), ask)[1]["seconds"]
    record(ours=genes)
    assert genes["mrr"] > 2 * genes["counting"]


def test_a_quarter_of_yago(benchmark, record, release, tmp_path):
    given = SHARED / "folders" / "yago3-10-quarter", 1, 2000
    ours = benchmark.pedantic(run_through, (tmp_path / "ours", *given), rounds=1)
    theirs = run_through(tmp_path / "theirs", *given, release)
    record(ours=ours, release=theirs, ratios=ratios(ours, theirs))
    assert ours["mrr"] > ours["counting"]


@pytest.mark.parametrize("data", ["human-genes", "yago3-10-quarter"])
def test_what_pagerank_saves(benchmark, record, cli, data):
    """The same model for the same time: by default, on every edge, and in the paper's subgraphs."""
    cli("prep --name graph", SHARED / "folders" / data)

    def tried(flags):
        trained = cli(
            f"train-mokgr --data graph --start scratch --max-minutes 1 --no-fallback {flags}"
        )
        ranked = cli("eval --data graph --model mokgr --split valid --no-filter-test --sample 1000")
        return {"trained": trained["train_queries_per_s"], "valid_mrr": ranked["mrr"]}

    record(default=(default := benchmark.pedantic(tried, [""], rounds=1)))
    record(**{flags: tried(flags) for flags in ("--edge-budget 0", "--subgraphs")})
    assert default["valid_mrr"] > 0


def test_a_graph_of_yagos_size(benchmark, record, tmp_path):
    """On a GPU, the training rate from scratch, the time to rank 10,000 triples, and its memory."""
    cli, gpu = Cli(tmp_path / "ours"), torch.cuda.is_available()
    cli("prep --name graph", yago_like(tmp_path / "yago"))
    trained = benchmark.pedantic(
        cli, ["train-mokgr --data graph --start scratch --max-minutes 1"], rounds=1
    )
    ranked = cli("eval --data graph --model mokgr")
    figures = {"trained": trained["train_queries_per_s"], "ranked": ranked["queries_per_s"]}
    record(ours=figures | ({"gpu_gb": torch.cuda.max_memory_allocated() / 1e9} if gpu else {}))
    assert ranked["queries"] == 10_000
