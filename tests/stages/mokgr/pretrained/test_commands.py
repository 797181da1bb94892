"""The pretrained model is a model like any other, and `pretrain-mokgr` a stage like any other."""

import hashlib
from pathlib import Path

import polars as pl
import pytest
from support import (
    QUICK,
    as_folder,
    graph_of,
    interrupted_at,
    random_dataset,
    weights_of,
    write_splits,
    write_triples,
)

import kgrctl
from kgrctl.config import read_toml
from kgrctl.pipeline.stage import find_stage
from kgrctl.store.arrays import read_arrays
from kgrctl_stages.commands.demo import family_tree
from kgrctl_stages.mokgr.pretrained import SHIPPED

ASK = "predict --head man-1 --relation father_of --include-known --data"
TINY = "--width 16 --max-length 2 --epochs 0.002 --validations 2 --gpus 0"


def test_an_empty_workspace_answers_at_once_and_says_how(cli, kin):
    found = cli("predict --missing --explain --graph train --data", kin)
    facts, best = graph_of(cli("prep", kin)), found["answers"][0]
    assert found["model"] == "pretrained"
    assert (best["head"], best["relation"], best["tail"]) in facts
    assert best["paths"][0]["confidence"] > 0.5
    for path in (path for answer in found["answers"] for path in answer["paths"]):
        assert set(map(tuple, path["triples"])) <= facts
    text = cli.text("predict --missing --explain --data", kin)
    assert "Nothing was trained on this graph" in text
    assert "(rule: confidence" in text


def test_it_is_evaluated_blended_reported_and_exported(trained):
    result = trained("eval --data kin --model pretrained")
    assert result["mrr"] > 0.85
    assert result["baselines"]["rules"]["mrr"] > 0.8 > 0.3 > result["baselines"]["counting"]["mrr"]
    assert trained("fit-pretrained --data kin")["cached"]
    trained("blend --data kin --model pretrained,mokgr")
    assert trained(ASK, "kin", "--model", "blend", "--explain")["answers"][0]["paths"]
    assert (
        "rules-pretrained"
        in trained("report --data kin --model pretrained --explained 5")["tables"]
    )
    assert trained("show kin/pretrained")["rules"][0]["confidence"] > 0.8
    trained("export rules kin/pretrained rules.parquet")
    assert pl.read_parquet("rules.parquet").columns == [
        "head",
        "body",
        "confidence",
        "support",
        "positives",
    ]


def test_a_trained_model_takes_over_and_a_users_own_name_is_kept(cli, kin):
    assert cli(ASK, kin)["model"] == "pretrained"
    own = cli(f"train-mokgr {QUICK} --data", kin)
    assert cli(ASK, kin)["id"] == own["id"]
    cli(f"train-mokgr {QUICK} --name pretrained --data", kin)
    assert cli(ASK, kin, "--model", "pretrained")["id"] == own["id"]


def test_it_follows_an_edited_file_with_a_new_relation(cli, kin):
    before = cli(ASK, kin)
    facts = list(family_tree(couples=4, generations=3))
    likes = [(h, "likes", t) for h, r, t in facts if r == "father_of"]
    write_triples(kin, [*facts, *likes[1:]])
    found = cli(f"predict --head {likes[0][0]} --relation likes --data", kin)
    assert found["id"] != before["id"]
    assert not found["applied_to_new_graph"]
    assert found["answers"][0]["tail"] == likes[0][2]


@pytest.mark.parametrize("triples", [2, 3, 12])
def test_a_tiny_graph_without_validation_triples(cli, triples):
    folder = write_splits(
        Path("tiny"), train=[(i, "next", i + 1) for i in range(triples)], valid=[], test=[]
    )
    answers = cli("predict --missing --explain --data", folder)["answers"]
    assert answers
    assert all(0 <= answer["likelihood"] < 1 for answer in answers)


def test_a_stored_fact_is_explained_without_itself(cli, kin):
    cli("prep", kin)
    model = kgrctl.load("kin", workspace=cli.workspace)
    facts = model.dataset.named(model.dataset.train[::40])
    for row in model.score(facts, explain=True).iter_rows(named=True):
        own = [row["head"], row["relation"], row["tail"]]
        assert row["paths"]
        assert all(own not in path["triples"] for path in row["paths"])


def test_pretraining_on_two_graphs_resumes_and_serves_a_third(cli, kin):
    for seed, name in enumerate("ab"):
        cli("prep", as_folder(Path(name), random_dataset(150, sizes=(1500, 20, 20), seed=seed)))
    whole = cli(f"pretrain-mokgr --data a,b {TINY}")
    assert cli("show a/pretrained-mokgr")["inputs"].keys() == {"data", "data.2"}
    assert not cli(f"pretrain-mokgr --data a {TINY} --epochs 0.0001")["cached"]

    with interrupted_at(2):
        assert cli.invoke(f"pretrain-mokgr --data a --data b {TINY} --patience 5").exit_code
    resumed = cli(f"pretrain-mokgr --data a,b {TINY} --patience 5")
    assert weights_of(resumed) == weights_of(whole)
    assert cli("eval --model a/pretrained-mokgr --data", kin)["queries"]


def test_graphs_that_are_too_small_for_episodes_are_refused(cli):
    cli("prep", as_folder(Path("a"), random_dataset(sizes=(40, 5, 5))))
    assert "too small" in cli.invoke(f"pretrain-mokgr --data a {TINY} --generated 0").stderr


def test_the_card_describes_the_shipped_weights():
    card, weights = read_toml(SHIPPED / "card.toml"), (SHIPPED / "weights.h5").read_bytes()
    assert hashlib.sha256(weights).hexdigest() == card["sha256"]
    assert len(weights) < 3e6
    assert list(card["shape"].values()) == read_arrays(SHIPPED / "weights.h5")["shape"].tolist()
    assert find_stage("fit-pretrained").version == card["version"]
