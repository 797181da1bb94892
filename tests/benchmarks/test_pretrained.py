"""The pretrained model: beside ULTRA, from a file to a first answer, and counting at scale."""

import os
from pathlib import Path

import polars as pl
import pytest
from support import SHARED, Cli, measured

ULTRA = Path(os.environ.get("KGRCTL_PEERS", "/nonexistent")) / "ULTRA"
pytestmark = pytest.mark.usefixtures("mirror")


@pytest.mark.parametrize(
    ("data", "triples"), [("nl-75", 300), ("wk-25", 300), ("codex-s", 200), ("nell23k", 100)]
)
def test_beside_ultra(benchmark, record, measure, data, triples):
    source = folder if (folder := SHARED / "folders" / "ingram" / data).is_dir() else data
    ours = benchmark.pedantic(measure, ("zero_shot.py", source, triples), rounds=1)
    record(ours=ours)
    assert ours["mrr"] > 0.1
    if ULTRA.is_dir():
        theirs = measure("zero_shot.py", source, triples, ULTRA)
        record(ULTRA=theirs | {"ratio": ours["ranked"] / theirs["ranked"]})


def test_from_a_file_to_the_first_explained_answer(benchmark, record, tmp_path):
    """100,000 of CoDEx-M's triples. An earlier run, in another workspace, compiles the kernels."""
    source, names = SHARED / "mirror" / "codex-m" / "train.txt", ["head", "relation", "tail"]
    rows = pl.read_csv(source, separator="\t", has_header=False, new_columns=names).head(100_000)
    rows.write_csv(file := tmp_path / "facts.csv")
    ask = "predict --head {} --relation {} --explain --data".format(*rows.row(0))
    measured(Cli(tmp_path / "earlier"), ask, file)
    found, first = benchmark.pedantic(measured, (Cli(tmp_path / "new"), ask, file), rounds=1)
    _, again = measured(Cli(tmp_path / "new"), ask, file)
    _, missing = measured(Cli(tmp_path / "other"), "predict --missing --explain --data", file)
    record(first=first, again=again, missing=missing)
    assert found["answers"][0]["paths"]


@pytest.mark.parametrize(("triples", "relations"), [(10**7, 500), (10**6, 20_000)])
def test_counting(benchmark, record, measure, triples, relations):
    found = benchmark.pedantic(measure, ("counting.py", triples, relations), rounds=1)
    record(ours=found)
    assert found["seconds"] > 0
