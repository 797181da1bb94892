"""Small files that stand for huge ones end in a message, soon."""

import gzip
import zipfile

import polars as pl
import pytest
from support import save

from kgrctl.io import opening, streams
from kgrctl_stages.prep import gather


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(streams, "ALLOWANCE", 2**16)


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("line", [b"a\tr\tb\n", b"\n", b"a"])
def test_the_limit_applies_to_what_comes_out(cli, line):
    content = gzip.compress(line * 2**21)
    assert "expands to more than" in cli.fails("prep", save("x.tsv.gz", content))
    for name, member in (("train.txt", line * 2**21), ("train.txt.gz", content)):
        with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, member)
        assert "expands to more than" in cli.fails("prep x.zip")


def test_a_line_of_countless_fields(cli):
    assert "line 2: 300,001 fields" in cli.fails(
        "prep", save("x.tsv", "a\tr\tb\n" + "x\t" * 300_000 + "x")
    )
    assert "line 1: longer than" in cli.fails("prep", save("x.tsv", "x" * 2**25))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "x.ttl",
            "<urn:a> <urn:r> "
            + "<<( <urn:a> <urn:r> " * 99_000
            + "<urn:b>"
            + " )>>" * 99_000
            + " .",
        ),
        ("x.json", "[" * 99_000),
    ],
    ids=["turtle", "json"],
)
def test_deep_nesting_takes_down_no_process_of_ours(cli, name, content):
    assert f"Cannot read {save(name, content)}" in cli.fails("prep", name)


def test_a_parser_that_takes_too_much_memory_is_stopped(cli, monkeypatch):
    monkeypatch.setattr(opening, "free_memory", lambda: 1e6)
    pl.DataFrame({"h": ["a"], "r": ["r"], "t": ["b"]}).write_parquet("x.parquet")
    assert "it needs more than" in cli.fails("prep x.parquet")


def test_a_graph_too_large_for_the_free_memory(cli, kin, monkeypatch):
    monkeypatch.setattr(gather, "free_memory", lambda: 1000)
    assert "memory that is free" in cli.fails("prep", kin)
