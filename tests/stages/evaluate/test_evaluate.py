from pathlib import Path

import polars as pl
import pytest
import torch
from support import QUICK, dataset_of, named_splits, write_splits

from kgrctl_stages.evaluate.evaluate import AnswerCounts

EVAL = "eval --data kin --model mokgr"


def ranks_of(result):
    return pl.read_ipc(Path(result["path"]) / "ranks.arrow")


def test_the_figures_follow_from_the_ranks_that_are_written(cli, kin):
    data = cli("prep", kin)
    cli(f"train-mokgr {QUICK} --data kin")
    result = cli(EVAL)
    ranks = ranks_of(result)
    assert result["queries"] == len(ranks) == 2 * data["test"]
    assert set(ranks.select("head", "relation", "tail").rows()) == named_splits(data)["test"]
    assert result["mrr"] == pytest.approx(ranks["reciprocal"].mean())
    for side in ("head", "tail"):
        assert result[side]["mr"] == pytest.approx(ranks.filter(asked=side)["rank"].mean())
    assert "baseline" in cli.text(EVAL)


def test_validation_in_training_is_the_same_evaluator(cli, kin):
    trained = cli(f"train-mokgr {QUICK} --data", kin)
    assert cli(EVAL, "--split", "valid", "--no-filter-test")["mrr"] == pytest.approx(
        trained["valid_mrr"]
    )


@pytest.mark.parametrize("preset", ["tuned", "paper"])
def test_the_batch_size_changes_no_rank(cli, kin, preset):
    cli(
        f"train-mokgr {QUICK} --preset {preset} --budget-start 3 --budget-peak 4 --data",
        kin,
    )
    first, *others = (ranks_of(cli(EVAL, "--batch-size", size)) for size in (1, 7, 500))
    assert all(first.equals(other) for other in others)


def test_unseen_entities_are_ranked_and_counted(cli, tmp_path):
    ring = [(f"e{i}", "next", f"e{(i + 1) % 9}") for i in range(9)]
    write_splits(tmp_path / "kin", train=ring[1:], valid=ring[:1], test=[("new", "next", "newer")])
    cli(f"train-mokgr {QUICK} --preset paper --data kin")
    ranks = ranks_of(cli(EVAL))
    assert (ranks["better"] + ranks["tied"]).is_between(10, 11).all()
    assert ranks["tied"].to_list() == [10, 10]  # with all that are unreached: all but the subject


def test_an_inductive_dataset_is_tested_on_its_second_graph(cli, kin, tmp_path):
    splits = named_splits(cli("prep --name whole", kin))
    unseen = {f"ind_{k}": [(f"{h}'", r, f"{t}'") for h, r, t in v] for k, v in splits.items()}
    write_splits(tmp_path / "kin", **splits, **unseen)
    cli(f"train-mokgr {QUICK} --data kin")
    ranks = ranks_of(cli(EVAL))
    assert set(ranks.select("head", "relation", "tail").rows()) == {
        *unseen["ind_valid"],
        *unseen["ind_test"],
    }


def test_the_baseline_counts_each_relations_answers():
    counts = AnswerCounts(dataset_of([[0, 0, 2], [1, 0, 2], [0, 0, 1], [2, 1, 0]]))
    scores = counts(torch.tensor([1, 1, 0]), torch.tensor([0, 2, 1]))
    assert (scores.expm1() / 10).round().tolist() == [[0, 1, 2], [2, 1, 0], [1, 0, 0]]


@pytest.mark.usefixtures("mirror")
def test_the_baseline_on_wn18rr(cli):
    cli("train-mokgr --data wn18rr --epochs 0 --max-length 2 --width 16 --no-profiles")
    assert cli("eval --data wn18rr --model mokgr")["baseline"]["mrr"] == pytest.approx(
        0.026, abs=1e-3
    )
