"""Time and peak memory of reading large files, and of searching a large graph for its gaps."""

import polars as pl
import pytest
from graphs import yago_like
from support import SHARED, measured


@pytest.mark.parametrize("millions", [1, 10])
@pytest.mark.parametrize("name", ["facts.tsv", "facts.csv", "facts.parquet"])
def test_prep_of_one_file(benchmark, record, cli, tmp_path, name, millions):
    """The CSV has every cell in quotes."""
    folder = yago_like(tmp_path / "graph", millions)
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
