"""Training from the pretrained model: beside release 0.2.0, and as a weekly update."""

import random
from pathlib import Path

import polars as pl
import pytest
from support import SHARED, Cli, measured, write_triples

FOLDERS = SHARED / "folders"
pytestmark = pytest.mark.usefixtures("mirror")


def trained(cli, data, flags="", env=None):
    """The whole command's time, and the test MRR."""
    _, cost = measured(cli, f"train-mokgr {flags} --data", data, env=env)
    ranked, _ = measured(cli, "eval --model mokgr --data", data, env=env)
    return {"seconds": cost["seconds"], "mrr": ranked["mrr"], "counting": ranked["baseline"]["mrr"]}


@pytest.mark.parametrize(
    "data",
    [
        "nell23k",
        "fb15k237@0.1",
        "fb15k237@0.2",
        "fb237-v1",
        "nell-v2",
        "ingram/nl-100",
        "ingram/nl-50",
        "hetionet-treats",
    ],
)
def test_a_fifth_of_the_releases_time(benchmark, record, cli, release, tmp_path, data):
    data = FOLDERS / data if (FOLDERS / data).is_dir() else data
    for workspace, env in (("theirs", release), (cli.workspace, None)):  # prepare, and compile
        measured(Cli(tmp_path / workspace), "train-mokgr --epochs 1e-3 --data", data, env=env)
    theirs = trained(Cli(tmp_path / "theirs"), data, "--validations 1", release)
    fifth = trained(cli, data, f"--max-minutes {theirs['seconds'] / 300}")
    whole = benchmark.pedantic(trained, (cli, data), rounds=1)
    record(release=theirs, fifth=fifth, whole=whole)
    assert whole["mrr"] > whole["counting"]


def test_a_minute_on_hetionet(benchmark, record, cli):
    given = cli, FOLDERS / "hetionet-sample" / "edges-5k.sif.gz", "--max-minutes 1"
    record(ours=(found := benchmark.pedantic(trained, given, rounds=1)))
    assert found["mrr"] > found["counting"]


def test_a_weekly_update(benchmark, record, cli):
    """Last week's export lacks one relation and 4% of the rest, and has 1% that are since gone."""
    source = SHARED / "mirror" / "codex-m" / "train.txt"
    facts = pl.read_csv(source, separator="\t", has_header=False).head(100_000).rows()
    draw, file = random.Random(0), Path("facts.tsv")
    write_triples(file, [fact for fact in facts if fact[1] != "P509" and draw.random() > 0.04])
    measured(cli, "train-mokgr --name old --data", file)
    write_triples(file, [fact for fact in facts if draw.random() > 0.01])
    cli("prep", file)
    update = benchmark.pedantic(trained, (cli, "facts", "--start old"), rounds=1)
    record(update=update, retrained=trained(cli, "facts"))
    assert update["mrr"] > update["counting"]
