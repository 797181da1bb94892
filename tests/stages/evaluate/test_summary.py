from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats


def test_seeds_are_averaged_and_their_evaluations_reused(trained):
    alone = [trained("eval --data kin --model", name) for name in ("mokgr", "second")]
    both = trained("eval --data kin --model mokgr --model second")
    for metric in ("mrr", "hits10", "mr"):
        values = [found[metric] for found in alone]
        assert both[metric] == pytest.approx(np.mean(values))
        assert both["spread"][metric] == pytest.approx(np.std(values, ddof=1))
    assert both["head"]["mrr"] == pytest.approx(np.mean([x["head"]["mrr"] for x in alone]))
    assert {x["id"] for x in trained("show", both["id"])["lineage"]} >= {x["id"] for x in alone}
    assert trained("eval --data kin --model mokgr,second")["cached"]


def test_a_paired_interval_counts_each_triple_once(trained):
    found = trained("eval --data kin --model mokgr --against rl")
    ours, theirs = (
        pl.read_ipc(Path(trained("eval --data kin --model", name)["path"]) / "ranks.arrow")
        for name in ("mokgr", "rl")
    )
    gaps = (ours["reciprocal"] - theirs["reciprocal"]).to_numpy().reshape(2, -1).mean(0)
    low, high = stats.norm.interval(0.95, gaps.mean(), stats.sem(gaps))
    figures = [found[key]["mrr"] for key in ("low", "difference", "high")]
    assert figures == pytest.approx([low, gaps.mean(), high])
    assert found["mrr"] - found["against"]["mrr"] == pytest.approx(gaps.mean())
    assert "difference" in trained.text("eval --data kin --model mokgr --against rl")


def test_a_wrong_name_is_found_before_any_ranking(trained):
    assert "'nope'" in trained.fails("eval --data kin --model mokgr --against nope")
    assert "twice" in trained.fails("eval --data kin --model mokgr --against mokgr")


def test_a_sample_is_part_of_the_whole(trained):
    whole, part = (trained(f"eval --data kin --model gnn {more}") for more in ("", "--sample 7"))
    tables = [pl.read_ipc(Path(found["path"]) / "ranks.arrow") for found in (whole, part)]
    assert part["queries"] == 14
    assert set(tables[1].rows()) < set(tables[0].rows())
