"""Node tables, ids within types, and known-false facts."""

import json
from datetime import UTC, datetime

import pytest
from support import graph_of, save, table_of

EDGES = "ana\tknows\tbo\nbo\tknows\tO'Neil\n"


@pytest.fixture
def with_nodes(cli):
    def prep(content, name="nodes.csv", run=cli):
        return run("prep", save("x.tsv", EDGES), "--nodes", save(name, content))

    return prep


def test_a_node_table_changes_no_id_and_keeps_nodes_without_edges(cli, with_nodes):
    result = with_nodes("id,kind,name,description\nana,Person|Agent,Ana,A poet\nzed,Robot,,\n")
    assert result["graph"] == cli("prep x.tsv")["graph"]
    assert table_of(result, "nodes") == [
        ("ana", "Ana", ["Agent", "Person"], "A poet"),
        ("zed", None, ["Robot"], None),
    ]
    assert result["types"] == {"Agent": 1, "Person": 1}
    assert result["attributes"]["nodes_without_edges"] == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("neo4j.csv", "personId:ID,name,:LABEL\nana,Ana,Person\n"),
        ("primekg.tab", "node_index\tnode_id\tnode_type\tnode_name\nana\t9\tPerson\tAna\n"),
        ("by-position.csv", "person,label,name\nana,Person,Ana\n"),
        ("titled.csv", "People,,\n,,\nName,ID,Category\nAna,ana,Person\n,Total,\n"),
        ("kgx.jsonl", json.dumps({"id": "ana", "category": ["Person"], "name": "Ana"})),
    ],
)
def test_known_node_layouts(with_nodes, name, content):
    assert table_of(with_nodes(content, name), "nodes") == [("ana", "Ana", ["Person"], None)]


DAY = datetime(1984, 3, 14, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1200.5", "-3e2"], [1200.5, -300]),
        (["1,200.5", "NA"], [1200.5]),
        (["1.200,5", "0,25"], [1200.5, 0.25]),
        (["1 200", "#DIV/0!"], [1200]),
        (["1984-03-14", "14 Mar 1984"], [DAY, DAY]),
        (["tall", "7th"], []),
    ],
)
def test_numbers_and_dates(with_nodes, cells, values):
    result = with_nodes("id\tx\nana\t{}\nbo\t{}\n".format(*cells), "nodes.tsv")
    assert [value for _, _, value, _ in table_of(result, "numbers")] == values


def test_a_stray_word_costs_only_its_cell(with_nodes):
    result = with_nodes("id,x\nana,about 5\n" + "".join(f"n{i},{i}\n" for i in range(9)))
    assert len(table_of(result, "numbers")) == 9
    assert "'about 5' in line 2" in result["read_as"]["files"][1]["notes"]["x"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('id,x\nana,"1,234"\n', "line 2: the mark in '1,234'"),
        ("id,x\nana,01/02/2024\n", "line 2: '01/02/2024'"),
        ("ana,Person,Ana\nbo,Person,Bo\n", "needs a header"),
        ("id,name\nq,Q\n", "No id in"),
        ("id,type,name\nana,Drug,A\nana,Disease,B\n", "line 3: 'ana' is also the id"),
    ],
)
def test_an_ambiguous_node_table_is_refused(cli, with_nodes, content, cause):
    assert cause in with_nodes(content, run=cli.fails)


def test_names_that_look_the_same_are_one(cli, with_nodes):
    curly = "O\N{RIGHT SINGLE QUOTATION MARK}Neil"
    assert ("O'Neil", "Tip") in table_of(with_nodes(f"id,name\n{curly},Tip\n"), "entities")
    assert cli("prep", save("y.tsv", f"{EDGES}{curly}\tknows\tana\n"))["entities"] == 3
    assert graph_of(cli("prep", save("z.tsv", f"{curly}\tr\tb\n"))) == {(curly, "r", "b")}


def test_neo4j_id_spaces_keep_equal_ids_apart(cli):
    edges = save("acts.csv", ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,ACTED_IN\n")
    people, films = (save(f"{x}.csv", f"id:ID({x}),name\n1,A {x}\n") for x in ("Person", "Film"))
    result = cli("prep", edges, "--nodes", people, "--nodes", films)
    assert table_of(result, "entities") == [("Film::1", "A Film"), ("Person::1", "A Person")]


def test_a_word_with_two_types_is_one_entity_or_two_as_the_user_says(cli):
    path = save("x.csv", "head_type,head,relation,tail_type,tail\nplanet,Mercury,r,metal,Mercury\n")
    message = cli.fails("prep", path)
    for columns, entities in (
        ("head_type,head,relation,tail_type,tail", 2),
        ("_,head,relation,_,tail", 1),
    ):
        assert f"--columns {columns}" in message
        assert cli("prep --columns", columns, path)["entities"] == entities


def test_a_prefixed_id_is_one_entity_whatever_its_types(cli):
    rows = "subject,subject_category,predicate,object\nX:1,Gene|Thing,r,X:2\nX:1,Gene,r,X:3\n"
    assert table_of(cli("prep", save("x.csv", rows)), "nodes") == [
        ("X:1", None, ["Gene", "Thing"], None)
    ]


def test_names_beside_ids_are_labels(cli):
    path = save("x.csv", "head_id,head,relation,tail_id,tail\n1,Ana,knows,2,Ana\n")
    assert table_of(cli("prep", path), "entities") == [("1", "Ana"), ("2", "Ana")]


def test_rdf_prefers_english_labels_and_labels_relations_too(cli):
    turtle = """@prefix : <urn:> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :a :r :b ; rdfs:label "Aachen"@de, "Aix"@en ; rdfs:comment "A city" . :r rdfs:label "near" ."""
    result = cli("prep", save("x.ttl", turtle))
    assert table_of(result, "nodes") == [("urn:a", "Aix", None, "A city")]
    assert table_of(result, "relations") == [("urn:r", "near")]


def test_known_false_facts(cli):
    edges, false = save("x.tsv", EDGES), save("no.tsv", "bo\tknows\tana\nzed\tknows\tana\n")
    result = cli("prep", edges, "--negatives", false)
    assert (result["negatives"], result["graph"]) == (2, cli("prep", edges)["graph"])
    assert "'ana', 'knows', 'bo' is in the graph" in cli.fails("prep", edges, "--negatives", edges)
    marked = save("y.csv", "head,relation,tail,label\na,r,b,1\nb,r,c,0\na,r,b,0\n")
    result = cli("prep", marked)
    assert (graph_of(result), result["negatives"], result["contradicted"]) == (
        {("a", "r", "b")},
        1,
        1,
    )


def test_a_mark_that_first_appears_late_in_a_file(cli):
    rows = [{"subject": f"e{i}", "predicate": "r", "object": "x"} for i in range(300)]
    rows[-1]["negated"] = True
    assert cli("prep", save("x.jsonl", "\n".join(map(json.dumps, rows))))["negatives"] == 1
