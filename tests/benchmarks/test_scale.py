"""Time and peak memory on generated graphs of YAGO3-10's size and skew, and ten times that."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from support import SHARED

ENTITIES, RELATIONS, TRIPLES, HELD_OUT = 123_182, 37, 1_079_040, 5000
LARGEST_DEGREE = 61_044


def generate(folder, scale):
    """Heads are mildly skewed and tails follow Zipf's law, with a hub like YAGO3-10's largest.

    Most tails lie in their head's community, so that held-out triples have nearby answers.
    """
    draw, entities = np.random.default_rng(0), ENTITIES * scale
    count = int(1.12 * TRIPLES * scale)
    head = (entities * draw.random(count) ** 1.3).astype(np.int64)
    head[:entities] = np.arange(entities)
    famous = (np.exp(draw.random(count) * np.log(entities)) - 1).astype(np.int64)
    nearby = (head // 500 * 500 + 500 * draw.random(count) ** 2).astype(np.int64) % entities
    tail = np.where(draw.random(count) < 0.3, famous, nearby)
    tail[draw.random(count) < 0.75 * LARGEST_DEGREE / TRIPLES] = 0
    relation = (RELATIONS * draw.random(count) ** 3).astype(np.int64)
    rows = pl.DataFrame({"h": head, "r": relation, "t": tail}).unique(maintain_order=True)
    names = (
        pl.format(f"{kind}_{{}}", c)
        for c, kind in zip("hrt", ["An_entity", "relation", "An_entity"], strict=True)
    )
    rows = rows.select(name.alias(str(i)) for i, name in enumerate(names))
    folder.mkdir()
    parts = {
        "train": rows[: TRIPLES * scale],
        "valid": rows[-HELD_OUT:],
        "test": rows[-2 * HELD_OUT : -HELD_OUT],
    }
    for split, part in parts.items():
        part.write_csv(folder / f"{split}.txt", separator="\t", include_header=False)
    return folder


# A child's peak memory starts at its parent's, so each command gets a small parent of its own.
PARENT = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "kgrctl", *sys.argv[1:]], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"""


def measured(cli, *command):
    """A whole command's result, wall time and peak memory."""
    line = [sys.executable, "-c", PARENT, *cli.arguments(*command, "--json")]
    result, _, cost = subprocess.check_output(line, text=True).strip().rpartition("\n")
    figures = zip(("seconds", "peak_gb"), map(float, cost.split()), strict=True)
    return json.loads(result), dict(figures)


@pytest.mark.parametrize("scale", [1, 10])
def test_yago_sized_graph(benchmark, record, cli, tmp_path, scale):
    folder = generate(tmp_path / "graph", scale)
    data, cost = benchmark.pedantic(measured, (cli, "prep", folder), rounds=1)
    record(
        prep=cost | {"triples": data["train"], "largest degree": data["profile"]["degree"]["max"]}
    )
    result, cost = measured(cli, "ppr --data graph")
    record(ppr=cost | {key: result[key] for key in ("bytes", "share", "coverage")})
    assert result["coverage"] >= 0.95
    epochs = 128 / (2 * data["train"])
    result, cost = measured(cli, f"train-mokgr --data graph --validations 1 --epochs {epochs}")
    record(train=cost | {"queries a second": result["train_queries_per_s"]})


@pytest.mark.parametrize("millions", [1, 10])
@pytest.mark.parametrize("name", ["facts.tsv", "facts.csv", "facts.parquet"])
def test_prep_of_one_file(benchmark, record, cli, tmp_path, name, millions):
    """The CSV has every cell in quotes."""
    folder = generate(tmp_path / "graph", millions)
    rows = pl.read_csv(folder / "train.txt", separator="\t", has_header=False)[: millions * 10**6]
    rows.columns = ["subject", "predicate", "object"]
    styles = {"facts.tsv": {"separator": "\t"}, "facts.csv": {"quote_style": "always"}}
    rows.write_csv(name, **styles[name]) if name in styles else rows.write_parquet(name)
    data, cost = benchmark.pedantic(measured, (cli, "prep", name), rounds=1)
    assert data["train"] + data["valid"] + data["test"] == millions * 10**6
    record(prep=cost)


@pytest.mark.usefixtures("mirror")
def test_the_memory_of_missing(benchmark, record, cli):
    """Beside one query, which loads the same model and graph."""
    _, cost = measured(cli, "prep", SHARED / "folders" / "human-genes")
    record(prep=cost)
    measured(cli, "train-mokgr --data human-genes --max-minutes 1 --no-fallback")
    ask = "predict --data human-genes"
    record(one=measured(cli, f"{ask} --head gene:7157 --relation at_band")[1])
    found, cost = benchmark.pedantic(measured, (cli, f"{ask} --missing"), rounds=1)
    assert len(found["answers"]) == 10
    record(missing=cost)
