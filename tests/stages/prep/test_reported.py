"""The files in ../shared/faults, each of which release 0.2.0 misread or refused."""

import pytest
from support import graph_of, table_of

pytestmark = pytest.mark.usefixtures("faults")

FRIENDS = "ana knows bo, bo knows cy, cy likes ana"
FOUR = f"{FRIENDS}, ana likes di"
GRAPHS = {
    "source-column.csv": FRIENDS,
    "kgx-both.tsv": "D:1 ex:treats S:1, D:2 ex:treats S:1",
    "kgx-empty-relation.tsv": "D:1 ex:treats S:1, D:2 ex:treats S:1",
    "neo4j.csv": "p1 ACTED_IN m1, p2 DIRECTED m1, p1 ACTED_IN m2, p3 ACTED_IN m2",
    "ids-htr.tsv --columns head,tail,relation": "0 0 5, 1 0 6, 2 1 0, 3 1 7, 4 0 1, 5 1 8",
    "kgtk.tsv": FOUR,
    "pandas-012.csv": f"{FOUR}, di knows bo, cy knows di, di likes cy, bo envies ana",
    "kgtk-id.tsv": "ana knows bo, bo knows cy",
    "kgtk-id.tsv --columns _,head,relation,tail": "ana knows bo, bo knows cy",
    "count-line.txt --separator space --header --columns head,tail,relation": "0 0 1, 1 0 2, 2 1 0",
    "source-column.csv --columns tail,relation,head,_": "bo knows ana, cy knows bo, ana likes cy",
    "negated.tsv": "D:1 has_sign S:1",
    "negated.tsv --columns head,relation,tail,_": "D:1 has_sign S:1",
    "wider-test": f"{FOUR}, bo likes di",
    "wider-test --columns head,relation,tail": f"{FOUR}, bo likes di",
    "typed-ids.csv": "drug::0 treats disease::0, drug::1 treats disease::0, "
    "drug::0 binds protein::1",
    "r-quotes.tsv": "ana knows bo, bo knows cy",
    "dictionaries": FRIENDS,
    "blank-nodes": "_:x p a, a p b, _:x p b",
    "comment.tsv --comments": FOUR,
    "comment.tsv --no-comments": f"{FOUR}, #di likes cy",
    "relative.ttl": "#ana #knows #bo",
    "facts.nq": "a p b",
    "space-iri.nt --skip-bad-lines": "a p b, b p c",
    "facts.jsonl": "ana knows bo",
    "splits.zip": FOUR,
    "openke": FRIENDS,
    "libkge": "0 0 1, 1 0 2",
    "apoc.csv": "0 KNOWS 1, 1 KNOWS 2",
    "pairs.tsv --relation cites": "1 cites 2, 2 cites 3",
    "quads.tsv --split-by 4": "ana meets bo, bo meets cy, cy calls ana",
    "pandas-index.csv --columns person,verb,thing": "ana knows bo, bo knows cy",
}


@pytest.mark.parametrize("arguments", GRAPHS)
def test_the_right_graph(cli, arguments):
    found = {
        " ".join(triple).replace("http://e.example/", "")
        for triple in graph_of(cli(f"prep {arguments}"))
    }
    assert found == set(GRAPHS[arguments].split(", "))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("ids-htr.tsv", "--columns head,tail,relation"),
        ("comment.tsv", "--comments or --no-comments"),
        ("tuples.txt", "Python tuple"),
        ("space-iri.nt", "line 2"),
        ("space-iri.nt", "--skip-bad-lines"),
        ("pairs.tsv", "--relation NAME"),
        ("quads.tsv", "--split-by 4"),
        ("quads.tsv --split-by date", "--split-by 4"),
        ("pandas-index.csv", "--columns person,verb,thing"),
        ("kgtk.tsv --relation knows", "Drop --relation"),
        ("source-column.csv --columns tail,relation,head", "found 4"),
        ("facts.jsonl --no-header", "Drop --no-header"),
    ],
)
def test_a_refusal_gives_the_flags(cli, arguments, advice):
    assert advice in cli.fails(f"prep {arguments}")


def test_rows_marked_false_are_known_false_facts(cli):
    assert table_of(cli("prep negated.tsv"), "negatives") == [("D:1", "has_sign", "S:2", "train")]
    assert table_of(cli("prep wider-test"), "negatives") == [("bo", "likes", "cy", "test")]


def test_entities_and_relations_are_labelled_apart(cli):
    result = cli(
        "prep dictionaries --labels dictionaries/entities.dict,dictionaries/relations.dict"
    )
    assert table_of(result, "entities") == [("0", "ana"), ("1", "bo"), ("2", "cy")]
    assert table_of(result, "relations") == [("0", "knows"), ("1", "likes")]


@pytest.mark.parametrize(
    ("arguments", "labels"),
    [
        ("labelled-facts.tsv --labels labelled-nodes.tsv", ["Ana Voss", "Bo Lund", None, None]),
        ("labelled-facts.tsv --nodes labelled-nodes.tsv", ["Ana Voss", "Bo Lund", None, None]),
        ("labels.ttl --labels labels.ttl", ["Ana", "Bo", None]),
        ("labels.ttl", ["Ana", "Bo", None]),
        ("apoc.csv", ["Ana", "Bo", "Cy"]),
    ],
)
def test_labels(cli, arguments, labels):
    assert [label for _, label in table_of(cli(f"prep {arguments}"), "entities")] == labels


def test_prep_shows_how_it_read(cli):
    read_as = cli("prep source-column.csv")["read_as"]
    assert read_as["columns"] == {"head": "entity1", "relation": "relation", "tail": "entity2"}
    assert (read_as["ignored"], read_as["sample"]) == (["source"], ["ana", "knows", "bo"])
    assert "inference_test.txt, test_triples.txt" in cli.text("prep unused-files")
    assert "bad lines: 1" in cli.text("prep space-iri.nt --skip-bad-lines")


def test_hetionet(cli):
    folder = "../data/folders/hetionet-sample"
    result = cli(f"prep {folder}/edges-5k.sif.gz --nodes {folder}/nodes.tsv.gz")
    assert (result["relations"], len(graph_of(result)), len(result["types"])) == (24, 99_676, 11)
    assert sum(result["types"].values()) == result["entities"]
    assert ("Compound::DB00331", "Metformin", ["Compound"], None) in table_of(result, "nodes")
