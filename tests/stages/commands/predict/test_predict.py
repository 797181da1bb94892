import csv
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from support import QUICK, Cli, named_splits, write_triples

import kgrctl
from kgrctl_stages.commands.demo import family_tree

ODD = {"woman-0": "=1+1", "man-1": "[bold]<script>"}
FACTS = [(ODD.get(h, h), r, ODD.get(t, t)) for h, r, t in family_tree(couples=4, generations=3)]
ASK = "predict --data kin --model mokgr"
MOTHER = "--head", "=1+1", "--relation", "mother_of"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("trained") / "workspace")
    splits = named_splits(cli("prep", write_triples(cli.workspace.with_name("kin.tsv"), FACTS)))
    cli(f"train-mokgr {QUICK} --epochs 4 --data kin")
    cli("train-lrgcn --epochs 1 --gpus 0 --data kin")
    return cli.workspace, splits


@pytest.fixture
def cli(trained, tmp_path):
    return Cli(shutil.copytree(trained[0], tmp_path / "workspace"))


def entities(result):
    return [answer["entity"] for answer in result["answers"]]


def test_known_facts_are_left_out_unless_asked_for(cli):
    children = {t for h, r, t in FACTS if (h, r) == ("=1+1", "mother_of")}
    result = cli(ASK, *MOTHER, "--top", 4)
    assert [answer["rank"] for answer in result["answers"]] == [1, 2, 3, 4]
    assert not children & set(entities(result))
    assert result["graph"] == "all"
    answers = cli(ASK, *MOTHER, "--include-known", "--top", 999)["answers"]
    assert {answer["entity"] for answer in answers if answer["known"]} == children
    for key in ("score", "probability"):
        values = [answer[key] for answer in answers if not answer["known"]]
        assert values == sorted(values, reverse=True)


@pytest.mark.parametrize("name", ["mokgr", "gnn", "rl", "lrgcn"])
def test_on_the_training_graph_the_order_is_evals(cli, name):
    ranks = pl.read_ipc(Path(cli("eval --data kin --model", name)["path"]) / "ranks.arrow")
    model = kgrctl.load("kin", name, graph="train", workspace=cli.workspace)
    for row in ranks.gather_every(3).rows(named=True):
        given = "head" if row["asked"] == "tail" else "tail"
        found = model.predict(relation=row["relation"], top=999, **{given: row[given]})
        triples = [(row | {row["asked"]: e}) for e in found["entity"]]
        order = [
            t[row["asked"]]
            for t in triples
            if t == row or (t["head"], t["relation"], t["tail"]) not in FACTS
        ]
        assert row["better"] <= order.index(row[row["asked"]]) < row["better"] + row["tied"]


@pytest.mark.parametrize(("name", "carried"), [("mokgr", True), ("rl", True), ("lrgcn", False)])
@pytest.mark.parametrize("given", ["head", "tail"])
def test_every_step_is_a_stored_fact_on_a_chain_to_the_answer(cli, trained, name, carried, given):
    fact = dict(zip(("head", "relation", "tail"), min(trained[1]["test"]), strict=True))
    query = f"--{given}", fact[given], "--relation", fact["relation"]
    answers = cli("predict --data kin --graph train --explain --model", name, *query)["answers"]
    assert any(answer["paths"] for answer in answers)
    for answer in answers:
        assert answer["carried_score"] is carried
        weights = [path["weight"] for path in answer["paths"]]
        assert weights == sorted(weights, reverse=True)
        for path in answer["paths"]:
            here = fact[given]
            for head, relation, tail in path["triples"]:
                assert (head, relation, tail) in trained[1]["train"]
                here = {head: tail, tail: head}[here]
            assert here == answer["entity"]
            assert (path["rule_weight"] is None) == (name == "mokgr")
    text = cli.text("predict --data kin --explain --model", name, *query)
    assert ("supporting evidence" in text) is not carried


def test_mokgr_tells_the_lengths_and_experts_it_chose(cli):
    cli(f"train-mokgr {QUICK} --budget-start 2 --budget-peak 2 --data kin")
    choices = cli(ASK, *MOTHER, "--explain")["answers"][0]["choices"]
    assert sum(choices["lengths"].values()) == pytest.approx(1)
    assert {len(experts) for experts in choices["pruners"].values()} == {2}


def test_a_file_of_queries_gives_what_each_gives_alone(cli):
    Path("asks.csv").write_text("subject,predicate,object\n=1+1,mother_of,?\n,aunt_of,man-9\n")
    answers = cli(ASK, "--queries", "asks.csv", "--top", 3)["answers"]
    alone = entities(cli(ASK, *MOTHER, "--top", 3)) + entities(
        cli(ASK, "--tail", "man-9", "--relation", "aunt_of", "--top", 3)
    )
    assert [(x["query"], x["entity"]) for x in answers] == list(
        zip([0] * 3 + [1] * 3, alone, strict=True)
    )
    assert (answers[3]["head"], answers[3]["tail"]) == (answers[3]["entity"], "man-9")


def test_candidates_limit_the_answers_but_not_their_probabilities(cli):
    every = cli(ASK, *MOTHER, "--top", 6)["answers"]
    Path("some.txt").write_text("\n".join(every[i]["entity"] for i in (5, 1, 1)))
    some = cli(ASK, *MOTHER, "--candidates", "some.txt")["answers"]
    assert [(x["entity"], x["probability"]) for x in some] == [
        (x["entity"], x["probability"]) for x in every[1::4]
    ]


def test_held_out_triples_are_more_plausible_than_corrupted_ones(cli, trained):
    true = sorted(trained[1]["test"])
    false = [row for h, r, _ in true if (row := (h, r, "man-3")) not in FACTS]
    answers = cli(ASK, "--graph", "train", "--queries", write_triples(Path("x.tsv"), true + false))[
        "answers"
    ]
    assert [(x["head"], x["relation"], x["tail"]) for x in answers] == true + false
    chances = pl.Series([x["probability"] for x in answers])
    assert chances[: len(true)].mean() > 0.5 > 0.2 > chances[len(true) :].mean()


def test_the_likeliest_missing_facts_are_the_held_out_ones(cli, trained):
    answers = cli(ASK, "--missing", "--graph", "train", "--explain")["answers"]
    found = {(x["head"], x["relation"], x["tail"]) for x in answers}
    assert len(found & (trained[1]["valid"] | trained[1]["test"])) >= 4  # seeds give 4 to 7
    assert not found & trained[1]["train"]
    assert {x["relation"] for x in cli(ASK, "--missing", "--relation", "aunt_of")["answers"]} == {
        "aunt_of"
    }


def test_outputs_keep_names_as_text(cli):
    query = ASK, *MOTHER, "--explain", "--include-known", "--top", 999
    expected = cli(*query)
    for name in ("a.csv", "a.parquet", "a.json"):
        cli(*query, "--output", name)
    assert json.loads(Path("a.json").read_text()) == expected
    assert pl.read_parquet("a.parquet")["entity"].to_list() == entities(expected)
    rows = list(csv.DictReader(Path("a.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert {row["head"] for row in rows} == {"'=1+1"}
    assert not any(row["paths"].startswith("=") for row in rows)
    assert "[bold]<script>" in cli.text(*query)
    assert "exists already" in cli.fails(*query, "--output", "a.csv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model mokgr --head wman-2 --relation aunt_of", "Did you mean 'woman-2'"),
        ("--model mokgr --head woman-2 --relation ant_of", "Did you mean 'aunt_of'"),
        ("--model mokgr --head woman-2", "--relation"),
        ("--model mokgr --relation aunt_of", "--head"),
        ("--model mokgr --missing --top 0", "--top"),
        ("--model mokgr --missing --graph most", "--graph"),
        ("--model mokgr --missing --output x.xlsx", ".parquet"),
        ("--model mokgr --queries absent.tsv", "absent.tsv"),
        ("--model gnn --head woman-2 --relation aunt_of --explain", "no explanations"),
        ("--model nothing --missing", "'nothing'"),
        ("--missing", "several models: mokgr, lrgcn"),
    ],
)
def test_mistakes_are_named(cli, arguments, cause):
    assert cause in cli.fails(f"predict --data kin {arguments}")


def test_an_edited_file_gets_its_last_model(tmp_path, kin):
    cli, query = Cli(tmp_path / "fresh"), ("--head", "baby", "--relation", "sister_of")
    cli(f"train-mokgr {QUICK} --epochs 4 --data", kin)
    cli("pretrain-gnn --epochs 0 --data kin")
    kin.write_text(kin.read_text() + "woman-0\tmother_of\tbaby\nman-1\tfather_of\tbaby\n")
    assert not cli(f"{ASK} --head man-1 --relation father_of")["applied_to_new_graph"]
    result = cli("predict --data", kin, *query)
    assert result["applied_to_new_graph"]
    assert "baby" in entities(
        cli(
            "predict --data",
            kin,
            "--head",
            "man-1",
            "--relation",
            "father_of",
            "--include-known",
            "--top",
            99,
        )
    )


def test_labels_work_in_queries_and_answers_without_retraining(cli, trained):
    labels = [
        ("woman-2", "Ada Lovelace"),
        ("man-3", "Twin"),
        ("man-5", "Twin"),
        ("aunt_of", "is aunt of"),
    ]
    cli(
        "prep",
        trained[0].with_name("kin.tsv"),
        "--labels",
        write_triples(Path("names.tsv"), labels),
    )
    by_label = cli(ASK, "--head", "Ada Lovelace", "--relation", "is aunt of", "--top", 999)
    assert by_label == cli(ASK, "--head", "woman-2", "--relation", "aunt_of", "--top", 999)
    assert not by_label["applied_to_new_graph"]
    assert {x["entity"] for x in by_label["answers"] if x["entity_label"] == "Twin"} == {
        "man-3",
        "man-5",
    }
    assert "Ada Lovelace  is aunt of" in cli.text(
        "predict --data kin --model lrgcn --head woman-2 --relation aunt_of"
    )
    assert "man-3, man-5" in cli.fails(ASK, "--head", "Twin", "--relation", "aunt_of")
