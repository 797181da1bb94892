"""Models that read text, types and numbers; and entities that the graph lacks."""

import random
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
import torch
from support import (
    as_csv,
    as_folder,
    named_splits,
    random_dataset,
    save,
    write_splits,
    write_triples,
)

import kgrctl
from kgrctl import UserError
from kgrctl.dataset import Dataset
from kgrctl_stages.mokgr.pretrained.numbers import TERMS, Numbers

TOPICS = "cooking sailing chess poetry gardening finance"
TRAIN = "train-mokgr --gpus 0 --no-fallback --data"


def describe(number):
    topic = TOPICS.split()[number % 6]
    return f"{topic} {topic} guide volume{number}"


@pytest.fixture
def library(cli, word_counts):
    """Only a book's description tells its shelf. Its author is drawn at random."""
    draw = random.Random(0)
    facts = [(f"b{i}", "on_shelf", f"s{i % 6}") for i in range(150)]
    facts += [(f"b{i}", "by", f"a{draw.randrange(30)}") for i in range(150)]
    write_triples(Path("books.tsv"), facts)
    save(
        "nodes.csv", as_csv([("id", "description"), *((f"b{i}", describe(i)) for i in range(156))])
    )
    return cli("prep books.tsv --nodes nodes.csv --holdout 0.15")


def shelf_mrr(cli, model):
    ranks = pl.read_ipc(Path(cli("eval --data books --model", model)["path"], "ranks.arrow"))
    return ranks.filter(relation="on_shelf", asked="tail")["reciprocal"].mean()


@pytest.mark.usefixtures("library")
def test_text_tells_what_edges_cannot(cli):
    assert "vectors" in cli(f"{TRAIN} books --text --epochs 0.5")["upstream"]
    assert shelf_mrr(cli, "pretrained") < 0.65 < 0.9 < shelf_mrr(cli, "mokgr")


@pytest.mark.usefixtures("library")
def test_the_predictor_tells_entities_apart_by_their_text(cli):
    """Without text, books with equal edges share one vector."""
    distinct = []
    for name, flag in (("plain", "--no-text"), ("worded", "--text")):
        trained = cli(f"pretrain-gnn --gpus 0 --data books --epochs 1 --name {name} {flag}")
        ranked = cli(f"eval --data books --split valid --no-filter-test --model {name}")
        assert ranked["mrr"] == pytest.approx(trained["valid_mrr"])
        cli(f"export embeddings books/{name} {name}.parquet")
        books = pl.read_parquet(f"{name}.parquet").filter(pl.col("name").str.contains(r"^b\d"))
        distinct.append(books["vector"].n_unique())
    assert distinct[0] < distinct[1] == 150


def test_a_link_is_shown_as_similarity_and_never_as_a_fact(cli, library):
    cli(f"{TRAIN} books --text --epochs 0.1")
    ask = "predict --data books --head b151 --relation on_shelf --explain --paths 9"
    facts, best = set.union(*named_splits(library).values()), cli(ask)["answers"][0]
    assert best["tail"] == "s1"  # b151 is a row of the node table, with no edge
    for path in best["paths"]:
        assert [tuple(step) in facts for step in path["triples"]] == path["facts"]
        assert (path["facts"][0], path["facts"][-1]) == (False, True)
    assert "b151 ~~" in (text := cli.text(ask))
    assert "is not a fact" in text
    cli(ask, "--output", "paths.svg")
    assert any("stroke-dasharray" in x.attrib for x in ElementTree.parse("paths.svg").iter())
    stored = cli("predict --data books --head b1 --relation on_shelf --tail s1 --explain")
    assert all(["b1", "on_shelf", "s1"] not in x["triples"] for x in stored["answers"][0]["paths"])
    found = cli("predict --data books --tail s2 --relation on_shelf --top 3")["answers"]
    assert "b152" in [row["head"] for row in found]
    assert cli("report --data books --gpus 0 --explained 5")["tables"]
    cli("export embeddings books/mokgr vectors.parquet")
    assert len(pl.read_parquet("vectors.parquet")) == library["entities"] + 4


@pytest.mark.usefixtures("library")
def test_a_description_comes_with_the_query_and_is_not_stored(cli):
    ask = "predict --data books --head novel --relation on_shelf --description"
    assert "reads no text" in cli.invoke(ask, "chess").stderr
    cli(f"{TRAIN} books --text --epochs 0.1")
    before = cli.contents()
    assert cli(ask, describe(2))["answers"][0]["tail"] == "s2"
    model = kgrctl.load("books", workspace=cli.workspace)
    changed = model.given(descriptions={"b151": describe(4)})
    found = [x.predict(head="b151", relation="on_shelf")["entity"][0] for x in (changed, model)]
    assert found == ["s4", "s1"]
    assert cli.contents() == before
    assert "exactly one of" in cli.fails("predict --data books --missing --description chess")


@pytest.mark.usefixtures("library")
def test_text_follows_the_node_table_and_an_update_keeps_its_encoder(cli):
    cli("embed-text --data books --encoder mine")
    first = cli(f"{TRAIN} books --text --epochs 0.05")["upstream"]["vectors"]
    save("nodes.csv", Path("nodes.csv").read_text().replace("guide", "manual"))
    save("books.tsv", Path("books.tsv").read_text() + "b151\tby\ta1\n")
    second = cli(f"{TRAIN} books.tsv --start mokgr")["upstream"]["vectors"]
    assert (second["id"] != first["id"], second["config"]["encoder"]) == (True, "mine")
    save("nodes.csv", Path("nodes.csv").read_text().replace("manual", "primer"))
    assert (
        cli(f"{TRAIN} books.tsv --text --epochs 0.05")["upstream"]["vectors"]["id"] != second["id"]
    )
    assert "Only the pretrained" in cli.fails(f"{TRAIN} books --text --start scratch")


def test_facts_come_with_the_query_and_are_not_stored(cli, kin):
    cli("predict --missing --data", kin)
    facts = named_splits(cli("prep", kin))["train"]
    mother, _, child = min(fact for fact in facts if fact[1] == "mother_of")
    before, given = cli.contents(), write_triples(Path("more.tsv"), [("Zoë", "sister_of", child)])
    ask = "predict --data kin --tail Zoë --relation mother_of --explain"
    assert "no entity 'Zoë'" in cli.fails(ask)
    for graph in ("all", "train"):
        best = cli(ask, "--facts", given, "--graph", graph)["answers"][0]
        assert best["head"] == mother
        assert any(["Zoë", "sister_of", child] in path["triples"] for path in best["paths"])
    assert cli.contents() == before
    model = kgrctl.load("kin", workspace=cli.workspace)
    with pytest.raises(UserError, match="no relation 'cousin_of'"):
        model.given(pl.DataFrame({"head": ["a"], "relation": ["cousin_of"], "tail": ["b"]}))
    cli("pretrain-gnn --data kin --gpus 0 --epochs 0")
    assert "entity embeddings" in cli.fails(ask, "--facts", given, "--model", "gnn")


def test_a_node_with_no_edge_does_not_take_an_entitys_label(cli, kin):
    save("nodes.csv", as_csv([("id", "name"), ("man-1", "Ali"), ("a stranger", "Ali")]))
    cli("prep --nodes nodes.csv", kin)
    found = cli("predict --data kin --head Ali --relation father_of --top 500")["answers"]
    assert {row["head"] for row in found} == {"man-1"}
    assert "a stranger" in [row["tail"] for row in found]
    assert cli("predict --data kin --relation father_of --head", "a stranger")["answers"]


@pytest.mark.parametrize("column", ["type", "born"])
def test_types_and_numbers_tell_what_edges_cannot(cli, column):
    """In each club, the leader is the one member of a certain type; or else the oldest."""
    draw, facts, nodes = random.Random(0), [], [("id", column)]
    for club in range(200):
        people = draw.sample(range(4 * club, 4 * club + 4), 4)
        facts += [(f"c{club}", "member", f"p{x}") for x in people]
        facts += [(f"c{club}", "leader", f"p{people[0]}")]
        values = (
            ["chief", *["other"] * 3] if column == "type" else sorted(draw.sample(range(99), 4))
        )
        nodes += [(f"p{x}", value) for x, value in zip(people, values, strict=True)]
    save("nodes.csv", as_csv(nodes))
    valid, test = facts[4:150:5], facts[154:400:5]
    train = sorted({*facts} - {*valid, *test})
    cli("prep --nodes nodes.csv", write_splits(Path("clubs"), train=train, valid=valid, test=test))

    def mrr(flags):
        cli(f"{TRAIN} clubs --epochs 1 {flags}")
        ranks = pl.read_ipc(Path(cli("eval --data clubs --model mokgr")["path"], "ranks.arrow"))
        return ranks.filter(relation="leader", asked="tail")["reciprocal"].mean()

    assert mrr("--epochs 0 --no-types --no-numbers") < 0.7 < 0.8 < mrr("")
    # The model reads them as the dataset has them now, so its evaluation is made again.
    save("nodes.csv", as_csv([("id", "name"), ("p0", "Ada")]))
    cli("prep ./clubs --nodes nodes.csv")
    assert not cli("eval --data clubs --model mokgr")["cached"]


@pytest.mark.usefixtures("word_counts")
def test_random_attributes_on_a_random_graph_score_chance(cli):
    draw, folder = (
        random.Random(0),
        as_folder(Path("noise"), random_dataset(100, 3, (600, 100, 500))),
    )
    rows = [
        (f"e{i}", " ".join(draw.sample(TOPICS.split(), 3)), f"t{i % 3}", draw.random())
        for i in range(100)
    ]
    save("nodes.csv", as_csv([("id", "description", "type", "size"), *rows]))
    cli("prep --nodes nodes.csv", folder)
    cli(f"{TRAIN} noise --text --epochs 1")
    chance = sum(1 / k for k in range(1, 97)) / 96
    assert cli("eval --data noise --model mokgr")["mrr"] == pytest.approx(chance, abs=0.012)


def test_numbers_count_by_rank_and_a_missing_one_adds_nothing(cli):
    write_triples(Path("g.tsv"), [("a", "r", "b"), ("c", "r", "d")])
    save("nodes.csv", "id,size\na,-1e20\nb,7\nc,\nd,8\n")
    made = cli("prep g.tsv --nodes nodes.csv --holdout 0")
    dataset = Dataset.load(kgrctl.Workspace(cli.workspace).open(made["id"]), torch.device("cpu"))
    numbers, everyone = Numbers.of(dataset, ["size"]), torch.arange(5).expand(2, -1)
    own, sign = (
        numbers.scores(torch.eye(TERMS)[term].expand(2, 1, -1), torch.tensor([1, 2]), everyone)
        for term in (1, 3)
    )
    assert own[0].tolist() == pytest.approx([-2 / 3, 0, 0, 2 / 3, 0])
    assert sign.tolist() == [[-1, 0, 0, 1, 0], [0] * 5]


@pytest.mark.usefixtures("word_counts")
def test_links_that_do_not_help_are_kept_only_for_entities_with_no_fact(cli, kin):
    """Names such as man-7 say nothing of who is kin to whom."""
    save("nodes.csv", "id,name\nman-1,man 1\nman-999,man 999\n")
    cli("prep --nodes nodes.csv", kin)
    assert cli(f"{TRAIN} kin --text --epochs 0.2")["valid_mrr"] > 0.95
    ask = "predict --data kin --relation father_of --explain --include-known --paths 9 --head"
    old, new = (
        [p["facts"] for x in cli(ask, who)["answers"] for p in x["paths"]]
        for who in ("man-1", "man-999")
    )
    assert old[0] == [True] * len(old[0])
    assert new
    assert not any(facts[0] for facts in new)


@pytest.mark.usefixtures("library")
def test_stored_indexes_give_the_same_answers(cli, monkeypatch):
    rows = [(f"b{i}", describe(i), f"t{i % 2}") for i in range(156)]
    save("nodes.csv", as_csv([("id", "description", "type"), *rows]))
    cli(f"{TRAIN} books.tsv --text --epochs 0.05")
    ask = "predict --data books --head b151 --relation on_shelf"
    expected = cli(ask)
    for limit in ("WORTH_STORING", "WORTH_KEEPING"):
        monkeypatch.setattr(f"kgrctl.graph.dataset.{limit}", 1)
    assert cli(ask) == cli(ask) == expected
    assert len(list(cli.workspace.glob("indexes/*/*+*.h5"))) >= 5
