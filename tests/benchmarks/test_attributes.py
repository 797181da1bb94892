"""What text, types and numbers add. The text encoder is downloaded."""

import random
from pathlib import Path

import polars as pl
import pytest
from support import SHARED, measured, named_splits, write_splits

FOLDERS = SHARED / "folders"
pytestmark = pytest.mark.usefixtures("mirror")


def node_table(data):
    """A benchmark's names and descriptions. NELL's ids are its names."""
    graph, path = data.partition("@")[0], Path("nodes.tsv")
    if graph == "nell23k":
        return []
    how = {"separator": "\t", "has_header": False, "infer_schema": False, "quote_char": None}
    names, texts = (
        pl.read_csv(
            SHARED / "labels" / f"{graph}.entity_{kind}.tsv.gz", new_columns=["id", column], **how
        )
        for kind, column in (("labels", "name"), ("texts", "description"))
    )
    names.join(texts, "id", "full", coalesce=True).write_csv(path, separator="\t")
    return ["--nodes", path]


def trained(cli, flags="", ranking=""):
    result, cost = measured(cli, f"train-mokgr --data graph {flags}")
    ranked = cli(f"eval --data graph --model mokgr {ranking}")
    figures = {
        "mrr": ranked["mrr"],
        "counting": ranked["baseline"]["mrr"],
        "valid": result["valid_mrr"],
    }
    return figures | cost | {"ranked": ranked["queries_per_s"]}


@pytest.mark.parametrize("data", ["wn18rr", "fb15k237", "fb15k237@0.1", "fb15k237@0.2", "nell23k"])
def test_text(benchmark, record, cli, data):
    """The time includes embedding."""
    cli("prep --name graph", data, *node_table(data))
    record(ours=(found := benchmark.pedantic(trained, (cli, "--text"), rounds=1)))
    assert found["mrr"] > found["counting"]


@pytest.mark.parametrize("data", ["litwd1k", "hetionet-sample"])
def test_each_attribute_alone(benchmark, record, cli, data):
    edges = FOLDERS / data / ("edges-5k.sif.gz" if data == "hetionet-sample" else "")
    nodes = next((FOLDERS / data).glob("nodes.*"))
    has = cli("prep --name graph", edges, "--nodes", nodes)["attributes"]["numeric_attributes"]
    none = "--epochs 0.25 --no-types --no-numbers"
    record(none=(plain := benchmark.pedantic(trained, (cli, none), rounds=1)))
    record(typed={"mrr": cli("eval --data graph --model mokgr --typed")["mrr"]})
    for flag in ["--types", "--text", *["--numbers"] * bool(has)]:
        record(**{flag: trained(cli, f"{none} {flag}")})
    assert plain["mrr"] > plain["counting"]


def test_shuffled_text(benchmark, record, cli):
    nodes = pl.read_csv(FOLDERS / "litwd1k" / "nodes.csv.gz", infer_schema=False)
    nodes.select("id", pl.col("name", "description").shuffle(0)).write_csv("shuffled.csv")
    splits = named_splits(cli("prep", FOLDERS / "litwd1k"))
    cli("prep --name graph --nodes shuffled.csv", write_splits(Path("plain"), **splits))
    record(shuffled=(found := benchmark.pedantic(trained, (cli, "--epochs 0.25 --text"), rounds=1)))
    assert found["mrr"] > found["counting"]


@pytest.mark.parametrize("data", ["litwd1k", "fb15k237"])
def test_entities_with_no_edge(benchmark, record, cli, data):
    """A tenth of the entities lose every edge. Half of them validate, and half are the test."""
    own = data == "litwd1k"
    nodes = ["--nodes", FOLDERS / data / "nodes.csv.gz"] if own else node_table(data)
    facts = sorted(set.union(*named_splits(cli("prep", FOLDERS / data if own else data)).values()))
    entities = sorted({end for head, _, tail in facts for end in (head, tail)})
    new = random.Random(0).sample(entities, len(entities) // 10)
    side = dict.fromkeys(new[::2], 1) | dict.fromkeys(new[1::2], 2)
    splits = {"train": [], "valid": [], "test": []}
    for fact in facts:
        [*splits.values()][max(side.get(end, 0) for end in fact[::2])].append(fact)
    cli("prep --name graph", write_splits(Path("cold"), **splits), *nodes)
    given = cli, "--text --max-minutes 3", "--sample 3000"
    record(ours=(found := benchmark.pedantic(trained, given, rounds=1)))
    assert found["mrr"] > found["counting"]
