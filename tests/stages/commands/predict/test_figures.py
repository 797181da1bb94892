"""Figures mean what a user takes them to mean."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from support import QUICK, Cli, named_splits, random_dataset, save, write_triples

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.graph.vocabulary import Vocabulary
from kgrctl.inference.counting import AnswerCounts
from kgrctl.inference.engine import Engine
from kgrctl.inference.gaps import Gaps
from kgrctl.inference.likelihood import Queries
from kgrctl.scoring import load_own_scorer

ROLES = ["head", "relation", "tail"]


def towns(people=600):
    """Everyone lives in exactly one town, which is usually that of their firm."""
    draw, facts = random.Random(0), []
    for firm in range(30):
        facts.append((f"firm{firm}", "based_in", f"town{firm % 10}"))
    for person in range(people):
        firm = draw.randrange(30)
        town = firm % 10 if draw.random() < 0.9 else draw.randrange(10)
        facts += [
            (f"p{person}", "works_at", f"firm{firm}"),
            (f"p{person}", "lives_in", f"town{town}"),
        ]
        facts.append((f"p{person}", "member_of", f"club{firm}"))
    return facts


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("towns") / "workspace")
    splits = named_splits(cli("prep", write_triples(cli.workspace.with_name("towns.tsv"), towns())))
    cli(f"train-mokgr {QUICK} --epochs 3 --data towns")
    return cli, splits


def test_a_complete_graph_lacks_nothing_likely(town):
    cli, _ = town
    result = cli("predict --data towns --missing")
    assert result["nothing_likely"]
    assert max(answer["likelihood"] for answer in result["answers"]) < 0.1
    assert cli.text("predict --data towns --missing").startswith("Nothing likely")


def test_real_gaps_are_listed_by_a_likelihood_that_holds(town):
    cli, splits = town
    result = cli("predict --data towns --missing --graph train --top 400")
    stated = np.array([answer["likelihood"] for answer in result["answers"]])
    true = [tuple(map(x.get, ROLES)) in splits["valid"] | splits["test"] for x in result["answers"]]
    assert (np.diff(stated) <= 0).all()
    assert not result["nothing_likely"]
    assert np.mean(true[:200]) > 0.85
    assert stated.mean() == pytest.approx(np.mean(true), abs=0.1)


def test_bulk_queries_allow_that_a_query_lacks_nothing(town):
    cli, splits = town
    settled = {h for h, r, _ in splits["train"] if r == "lives_in"}
    queries = write_triples(Path("q.tsv"), [(f"p{i}", "lives_in", "?") for i in range(600)])
    found = pl.DataFrame(
        cli("predict --data towns --graph train --top 1 --queries", queries)["answers"]
    )
    has_one = found["head"].is_in(settled)
    assert found.filter(has_one)["likelihood"].max() < 0.1
    assert found.filter(~has_one)["likelihood"].median() > 0.6


def test_a_stored_fact_is_judged_and_explained_without_itself(town):
    cli, _ = town
    fact = towns()[31]
    flags = [word for role, name in zip(ROLES, fact, strict=True) for word in (f"--{role}", name)]
    (judged,) = cli("predict --data towns --explain", *flags)["answers"]
    (listed,) = cli("predict --data towns --explain --include-known --top 1", *flags[:4])["answers"]
    assert (listed["tail"], listed["probability"]) == (fact[2], pytest.approx(judged["as_tail"]))
    assert min(judged["likelihood"], judged["probability"]) > 0.6
    for answer in (judged, listed):
        assert answer["known"]
        assert answer["paths"]
        assert not any(list(fact) in path["triples"] for path in answer["paths"])


@pytest.mark.parametrize("name", ["mokgr", "gnn", "rl", "lrgcn", "blend"])
def test_every_model_hides_the_fact_that_it_judges(trained, name):
    trained("blend --data kin --model mokgr,lrgcn")
    model = kgrctl.load("kin", name, graph="train", workspace=trained.workspace, gpus=0)
    triples, scorer = model.dataset.directed(model.dataset.train)[::17], model.engine.scorer
    hidden = scorer.without(triples)
    assert not torch.allclose(hidden, scorer(*triples[:, :2].T.contiguous()), atol=1e-3)
    torch.testing.assert_close(hidden[-1:], scorer.without(triples[-1:]), atol=1e-4, rtol=1e-4)
    if name != "gnn":
        for row in model.score(model.dataset.named(model.dataset.train[::17]), explain=True).rows(
            named=True
        ):
            assert not any([row[x] for x in ROLES] in path["triples"] for path in row["paths"])


@pytest.mark.parametrize("hide", ["edge", "pair"])
def test_hiding_equals_the_graph_without_the_fact(cli, kin, hide, monkeypatch):
    with monkeypatch.context() as patch:  # the model's card remembers what training hid
        patch.setattr(Dataset, "pairs_apart", hide == "pair")
        cli(f"train-mokgr {QUICK} --data", kin)
    model = kgrctl.load("kin", workspace=cli.workspace, gpus=0)
    data = model.dataset
    triples = data.directed(data.train)[::13]
    for make in (lambda d: load_own_scorer(model.artifact, d, model.runtime), AnswerCounts):
        for triple, scores in zip(triples, make(data).without(triples), strict=True):
            gone = data.same_edge(triple, hide == "pair" and make is not AnswerCounts)
            expected = make(replace(data, train=data.train[~gone]))(triple[:1], triple[1:2])[0]
            torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)


def test_path_weights_are_shares_and_internals_are_on_request(town):
    cli, _ = town
    ask = "predict --data towns --head p1 --relation lives_in --explain"
    many, few = (cli(f"{ask} --paths {count}")["answers"][0]["paths"] for count in (10, 2))
    assert sum(path["weight"] for path in many) == pytest.approx(1)
    assert few == many[:2]
    assert ("lengths:" in cli.text(ask), "lengths:" in cli.text(f"{ask} --internals")) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    "stage",  # with more layers, an untrained MoKGR may be lucky
    [f"train-mokgr {QUICK} --max-length 1 --min-length 1", "pretrain-gnn --no-prior --gpus 0"],
)
def test_a_short_run_answers_no_worse_than_counting_and_says_so(cli, stage):
    cli("prep", write_triples(Path("towns.tsv"), towns(200)))
    result = cli(f"{stage} --epochs 0 --data towns")
    assert result["unaided_mrr"] < result["baseline_mrr"] <= result["valid_mrr"]
    scored = cli("eval --data towns --split valid --model", result["name"])
    assert scored["mrr"] >= scored["baseline"]["mrr"] > scored["unaided"]["mrr"]
    assert "After 0 epochs" in cli.text("predict --data towns --head p1 --relation lives_in")
    alone = cli(f"{stage} --epochs 0 --no-fallback --data towns")
    assert alone["valid_mrr"] == result["unaided_mrr"]


def test_known_false_facts_are_not_suggested(cli, kin):
    cli(f"train-mokgr {QUICK} --data", kin)
    ask = "predict --data kin --head man-1 --relation uncle_of --top 3"
    first, *rest = cli(ask)["answers"]
    cli("prep", kin, "--negatives", write_triples(Path("no.tsv"), [[first[x] for x in ROLES]]))
    assert [x["entity"] for x in cli(ask)["answers"][:2]] == [x["entity"] for x in rest]


def test_local_names_integers_and_unknown_candidates(cli):
    facts = [
        (f"http://e.example/{i}", "http://e.example/v#next", f"http://e.example/{j}")
        for i in range(9)
        for j in range(i)
    ]
    cli(f"train-mokgr {QUICK} --data", write_triples(Path("x.tsv"), facts))
    ask = "predict --data x --head 3 --relation next --top 99999999999999999999 --candidates"
    text = cli.text(ask, save("c.txt", "nobody\n<http://e.example/7>\n"))
    assert text.splitlines()[1].split()[:4] == ["1", "3", "next", "7"]
    assert "None of the candidates" in cli.fails(ask, save("c.txt", "nobody\n"))
    model = kgrctl.load("x", workspace=cli.workspace, gpus=0)
    assert model.predict(head=3, relation="next", candidates=[7])["entity"].item() == facts[21][0]
    with pytest.raises(kgrctl.UserError, match="no relation '0'"):
        model.predict(head=0, relation=0)


def test_a_query_may_spell_a_name_with_a_look_alike():
    names = pl.DataFrame(
        {"name": ["Ana", "O'Neil"], "label": pl.Series([None, None], dtype=pl.String)}
    )
    assert Vocabulary(names, "entity").id("O\N{RIGHT SINGLE QUOTATION MARK}Neil") == 1


def test_ties_at_the_cut_go_by_name():
    data = random_dataset()
    counts, queries = AnswerCounts(data), data.directed(data.valid)[:, :2].T.contiguous()
    scores = counts(*queries).index_put(data.train_answers.lookup(*queries), torch.tensor(-9.0))
    expected = scores.argsort(descending=True, stable=True)[:, :7]
    assert Engine(counts, data).best(*queries, 7).entity.view(-1, 7).tolist() == expected.tolist()


def test_a_sample_of_queries_stands_for_them_all():
    data = random_dataset(entities=300, relations=9, sizes=(2000, 200, 0))
    pool = Queries(data)
    gaps, (queries, weights) = pool.gaps, pool.others(1500)
    every = gaps.need(np.arange(300 * 18))
    others = every.sum() - every[pool.lacking].sum()
    assert (weights * gaps.need(queries)).sum() == pytest.approx(others, rel=0.05)
    assert every.sum() == pytest.approx(2 * 2 * 200, rel=0.15)  # both ends of the missing facts


def test_needs_take_no_table_of_relation_pairs():
    """A hub holds every one of 20,000 relations."""
    relation = np.arange(20_000)
    gaps = Gaps(np.stack([relation * 0, relation, relation + 1], 1), 20_001, np.full(40_000, 0.2))
    assert len(gaps.neediest(None, 50, lambda queries: queries >= 0)) == 50
    assert len(gaps.pairs) < 10 * 40_000
