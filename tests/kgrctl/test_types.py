"""What a relation's types allow is learnt from the graph, and no other answer is offered."""

import random
from pathlib import Path

import polars as pl
import pytest
import torch
from support import QUICK, as_csv, dataset_of, save, write_triples

import kgrctl
from kgrctl.graph.profiles import Classes
from kgrctl.graph.types import Types
from kgrctl.inference.ranking import Ranks
from kgrctl.inference.scores import Scores, SparseScores

TYPES = {f"{kind}{i}": kind for kind in ("drug", "disease", "gene") for i in range(70)}


def holders(types, holding):
    """The entities that may hold a relation, given those that do."""
    last = len(types)
    graph = dataset_of([[x, 0, last] for x in holding], entities=last + 1).graph
    found = Types.of(pl.Series([*types, None], dtype=pl.List(pl.String)), graph)
    return found.may_hold(torch.arange(last), torch.zeros(last, dtype=torch.int64)).tolist()


def test_several_types_are_allowed_and_a_dirty_row_is_not():
    types = [["a"]] * 100 + [["b"]] * 100 + [["c"]] * 100 + [None]
    assert holders(types, [*range(90), *range(100, 130), 200])[::100] == [True, True, False, True]


def test_a_type_that_everything_has_lets_nothing_in():
    types = [["Thing", "a"]] * 50 + [["Thing", "b"]] * 50 + [["Thing", "a", "b"]]
    assert holders(types, range(40))[::50] == [True, False, True]


def test_a_few_triples_rule_nothing_out():
    assert all(holders([["a"]] * 100 + [["b"]] * 100, range(3)))


def test_a_relation_that_many_rare_types_hold_is_open_to_another():
    types = [[f"rare{i}"] for i in range(60)] + [["common"]] * 200
    assert holders(types, range(50))[59:61] == [True, False]


@pytest.mark.parametrize("seed", range(20))
def test_at_most_a_fiftieth_of_the_holders_count_as_mistakes(seed):
    draw = random.Random(seed)
    types = [sorted({f"t{int(draw.paretovariate(1))}" for _ in range(2)}) for _ in range(500)]
    rates = {f"t{i}": draw.random() ** 8 for i in range(9)}
    holding = [x for x, own in enumerate(types) if draw.random() < rates.get(own[0], 0.01)] or [0]
    allowed = holders(types, holding)
    assert sum(not allowed[x] for x in holding) <= 0.02 * len(holding)


@pytest.mark.parametrize("seed", range(6))
def test_sparse_scores_lose_the_same_entities_as_a_table(seed):
    torch.manual_seed(seed)
    kind = torch.arange(90) % 3
    graph = dataset_of([[x, 0, x + 1] for x in range(0, 90, 3)], entities=90).graph
    types = Types.of(pl.Series([[str(x)] for x in kind.tolist()]), graph)
    classes = Classes.of(kind if seed % 2 else torch.arange(90) // 15)
    listed = torch.stack([torch.randperm(91)[:8] for _ in range(2)])
    sparse = SparseScores(classes, torch.randn(2, len(classes)), listed, torch.randn(2, 8))
    relation, query = torch.tensor([0, 1]), torch.tensor([0, 0, 1, 1])
    answer, found = torch.tensor([1, 2, 0, 4]), []
    for scores in (Scores(sparse.dense()), sparse):
        scores = scores.of_types(types, relation)
        assert torch.equal(scores.dense().isfinite(), torch.stack([kind == 1, kind == 0]))
        ranks = Ranks.among(scores, query, answer, (query, answer))
        found.append([x.tolist() for x in (ranks.better, ranks.tied, *scores.top(40))])
    assert found[0] == found[1]
    assert (found[0][0][1], found[0][1][1]) == (29, 60)  # an impossible answer ties for last


@pytest.fixture
def medicine(cli):
    """Random facts, so that only their types can be learnt."""
    draw = random.Random(0)
    kinds = [
        ("drug", "treats", "disease"),
        ("drug", "binds", "gene"),
        ("gene", "causes", "disease"),
    ]
    facts = {
        (f"{h}{i % 70}", r, f"{t}{draw.randrange(70)}") for h, r, t in kinds for i in range(210)
    }
    write_triples(Path("med.tsv"), [*sorted(facts), ("disease1", "treats", "drug1")])
    save("nodes.csv", as_csv([("id", "type"), *TYPES.items()]))
    return cli("prep med.tsv --nodes nodes.csv")


@pytest.mark.usefixtures("medicine")
def test_predict_offers_no_impossible_fact(cli):
    ask = "predict --data med --relation treats"
    tails = [row["tail"] for row in cli(f"{ask} --head drug3 --top 500")["answers"]]
    assert {TYPES[tail] for tail in tails} == {"disease"}
    assert len(tails) > 60
    refused = cli(f"{ask} --head gene3")
    assert refused["answers"] == []
    assert refused["impossible"] == ["gene3 is of type gene, which cannot be the head of treats."]
    assert "cannot be the tail of treats" in cli.text(f"{ask} --tail drug3 --explain")
    for row in cli(f"{ask} --missing --top 300")["answers"]:
        assert (TYPES[row["head"]], TYPES[row["tail"]]) == ("drug", "disease")
    (judged,) = cli(f"{ask} --head drug3 --tail gene3")["answers"]
    assert (judged["well_typed"], judged["likelihood"], judged["probability"]) == (False, 0, 0)
    assert "impossible types" in cli.text(f"{ask} --head drug3 --tail gene3")


@pytest.mark.usefixtures("medicine")
def test_one_impossible_query_leaves_the_others_their_answers(cli):
    queries = pl.DataFrame({"head": ["gene3", "drug3"], "relation": ["treats"] * 2})
    model = kgrctl.load("med", workspace=cli.workspace)
    assert model.predict_many(queries, top=3)["query"].to_list() == [1] * 3
    assert model.predict_many(queries[:1]).is_empty()


@pytest.mark.usefixtures("medicine")
def test_the_typed_protocol_has_its_own_name_and_follows_the_types(cli):
    cli(f"train-mokgr {QUICK} --epochs 0 --no-profiles --no-fallback --data med")
    command = "eval --data med --model mokgr"
    plain, typed = cli(command), cli(f"{command} --typed")
    assert (plain["name"], typed["name"]) == ("mokgr.test", "mokgr.test.typed")
    assert typed["mr"] < 0.6 * plain["mr"]
    assert typed["baselines"]["rules"]["mr"] < 0.6 * plain["baselines"]["rules"]["mr"]
    assert "possible type" in typed["protocol"]["candidates"]
    save("nodes.csv", as_csv([("id", "type"), *((name, "Thing") for name in TYPES)]))
    cli("prep med.tsv --nodes nodes.csv")
    assert cli(command)["cached"]
    assert cli(f"{command} --typed")["mr"] == plain["mr"]
    save("nodes.csv", as_csv([("id", "name"), ("drug1", "aspirin")]))
    cli("prep med.tsv --nodes nodes.csv")
    assert "has no types" in cli.invoke(f"{command} --typed").stderr


@pytest.mark.usefixtures("medicine")
def test_rdf_type_in_a_table_gives_types_and_does_not_swamp_the_missing_facts(cli):
    stated = "".join(f"{name}\trdf:type\t{kind}\n" for name, kind in list(TYPES.items())[5:])
    save("table.tsv", Path("med.tsv").read_text() + stated)
    listed = cli("predict --data table.tsv --missing --top 50")["answers"]
    assert "rdf:type" not in {row["relation"] for row in listed}
    best = cli("predict --data table.tsv --missing --relation rdf:type")["answers"][0]
    assert (TYPES[best["head"]], best["tail"]) == ("drug", "drug")
    assert cli("predict --data table.tsv --relation treats --head gene3")["impossible"]
