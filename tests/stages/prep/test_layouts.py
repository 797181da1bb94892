"""One graph, written in every known layout and format, gives one dataset."""

import gzip
import io
import json
import random
import tarfile
import zipfile
from pathlib import Path

import polars as pl
import pyoxigraph as ox
import pytest
import xlsxwriter
from support import as_csv, graph_of, save, table_of

from kgrctl.io import text

WORDS = [
    "NA",
    "007",
    "7.0",
    "Ada Lovelace",
    "a, b",
    'say "hi"',
    "Zoë",
    "東京",
    "x;y",
    "=1+1",
    "null",
]
RDF, XSD = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://www.w3.org/2001/XMLSchema#"
LABEL = "http://www.w3.org/2000/01/rdf-schema#label"


def random_graph(seed, names):
    draw = random.Random(seed)
    entities, relations = names[3:], names[:3]
    triples = {
        (draw.choice(entities), draw.choice(relations), draw.choice(entities)) for _ in range(60)
    }
    return draw.sample(sorted(triples), len(triples))


def headed(header, cells=lambda i, h, r, t: (h, r, t), name="x.csv", **dialect):
    def write(triples):
        rows = [header.split(","), *(cells(i, *row) for i, row in enumerate(triples))]
        return [save(name, as_csv(rows, **dialect))]

    return write


def frame(triples):
    return pl.DataFrame(triples, ["subject", "predicate", "object"], orient="row")


def by_polars(name, write):
    return lambda triples: (write(frame(triples), name), [name])[1]


def workbook(triples):
    with xlsxwriter.Workbook("x.xlsx", {"strings_to_formulas": False}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Exported", "today"])
        sheet = book.add_worksheet("Edges")
        for i, row in enumerate([["My facts"], [], ["Head", "Relation", "Tail"], *triples]):
            sheet.write_row(i + 1, 1, row)
    return ["x.xlsx"]


def numbered(train, entities, relations, line, entry, counted=False):
    def write(triples):
        names = [
            sorted({x for row in triples for x in row[part]}, reverse=True)
            for part in (slice(0, 3, 2), slice(1, 2))
        ]
        files = {
            train: [
                line.format(names[0].index(h), names[1].index(r), names[0].index(t))
                for h, r, t in triples
            ]
        }
        for file, known in zip((entities, relations), names, strict=True):
            files[file] = [entry.format(i, name) for i, name in enumerate(known)]
        for file, lines in files.items():
            save(f"kg/{file}", "\n".join([str(len(lines))] * counted + lines))
        return ["kg"]

    return write


def json_lines(record):
    return lambda triples: [save("x.jsonl", "\n".join(json.dumps(record(*row)) for row in triples))]


def zipped(triples):
    with zipfile.ZipFile("x.zip", "w") as archive:
        archive.writestr("kg/train.csv.gz", gzip.compress(as_csv(triples).encode()))
        archive.writestr("__MACOSX/kg/._train.csv", "\0")
        archive.writestr("README.md", "Facts")
    return ["x.zip"]


def tarred(triples):
    with tarfile.open("x.tar.gz", "w:gz") as archive:
        archive.add(save("anything.csv", as_csv(triples)), "../anything.csv")
    return ["x.tar.gz"]


def pairs(triples):
    relations = sorted({r for _, r, _ in triples})
    rows = ([("from", "to"), *((h, t) for h, r, t in triples if r == kind)] for kind in relations)
    files = [save(f"{i}.csv", as_csv(part)) for i, part in enumerate(rows)]
    return [*files, *(word for kind in relations for word in ("--relation", kind))]


TABLES = {
    "hrt": headed("h,t,r", lambda i, h, r, t: (h, t, r)),
    "mixed": headed("Source,Predicate,Tail"),
    "ids": headed("subject_id,predicate_id,object_id,source", lambda i, *row: (*row, "wiki")),
    "entities": headed("entity1,relation,entity2,source", lambda i, *row: (*row, "wiki")),
    "hetionet": headed("source,metaedge,target", name="x.sif", dialect="excel-tab"),
    "gephi": headed("Source,Target,Type,Label", lambda i, h, r, t: (h, t, "Directed", r)),
    "neptune": headed("~id,~from,~to,~label", lambda i, h, r, t: (i, h, t, r)),
    "kgx": headed(
        "id,subject,relation,predicate,object,negated", lambda i, h, r, t: (i, h, "RO:1", r, t, "")
    ),
    "kgtk": headed("id,node1,label,node2", lambda i, *row: (i, *row)),
    "primekg": headed(
        "relation,display_relation,x_index,y_index", lambda i, h, r, t: (r, "x", h, t)
    ),
    "neo4j": headed(":START_ID,since:int,:END_ID,:TYPE", lambda i, h, r, t: (h, i, t, r)),
    "apoc": headed("_id,_labels,_start,_end,_type", lambda i, h, r, t: ("", "", h, t, r)),
    "pandas": headed(",0,1,2", lambda i, *row: (i, *row)),
    "semicolons": headed("head,relation,tail", delimiter=";"),
    "parquet": by_polars("x.parquet", pl.DataFrame.write_parquet),
    "json": by_polars("x.json", pl.DataFrame.write_json),
    "workbook": workbook,
    "records": json_lines(
        lambda h, r, t: {"tail": t, "relation": r, "head": h, "more": {"a": [1]}}
    ),
    "lists": json_lines(lambda *row: row),
    "apoc-json": json_lines(
        lambda h, r, t: {"type": "relationship", "label": r, "start": {"id": h}, "end": {"id": t}}
    ),
    "openke": numbered(
        "train2id.txt", "entity2id.txt", "relation2id.txt", "{0} {2} {1}", "{1}\t{0}", True
    ),
    "libkge": numbered("train.del", "entity_ids.del", "relation_ids.del", "{}\t{}\t{}", "{}\t{}"),
    "dgl-ke": numbered("train.txt", "entities.dict", "relations.dict", "{}\t{}\t{}", "{}\t{}"),
    "zip": zipped,
    "tar": tarred,
    "pairs": pairs,
    "halves": lambda rows: [
        save(f"{i}.csv", as_csv([("s", "p", "o"), *rows[i::2]])) for i in (0, 1)
    ],
}


@pytest.mark.parametrize("layout", TABLES)
def test_every_layout_gives_the_same_dataset(cli, layout):
    triples = random_graph(layout, random.Random(layout).sample(WORDS, len(WORDS)))
    result = cli("prep", *TABLES[layout](triples))
    assert graph_of(result) == set(triples)
    assert (
        result["id"] == cli("prep", *headed("head,relation,tail", name="clean.csv")(triples))["id"]
    )


@pytest.mark.parametrize("dialect", ["excel", "excel-tab"])
@pytest.mark.parametrize("block", [1, 7, 50])
def test_rows_may_straddle_blocks(cli, monkeypatch, dialect, block):
    monkeypatch.setattr(text, "BLOCK", block)
    triples = random_graph(block, [*WORDS, "two\nlines", "a\ttab", "three\nshort\nlines"])
    content = as_csv([("head", "relation", "tail"), *triples], dialect=dialect)
    assert graph_of(cli("prep", save("x.txt", content))) == set(triples)
    last = content.count("\n") + 1
    assert f"line {last}:" in cli.fails("prep", save("x.txt", content + "alone\n"))


def statements(triples):
    """The graph, with a type, a label and a height for its first head."""
    first, node = ox.NamedNode(triples[0][0]), ox.NamedNode
    return [
        *(ox.Triple(*map(node, row)) for row in triples),
        ox.Triple(first, node(f"{RDF}type"), node("http://e.example/Person")),
        ox.Triple(first, node(LABEL), ox.Literal("Zoë", language="en")),
        ox.Triple(
            first,
            node("http://e.example/height"),
            ox.Literal("1.5", datatype=node(f"{XSD}decimal")),
        ),
    ]


@pytest.mark.parametrize(
    "suffix",
    [
        "nt",
        "nq",
        "ttl",
        "trig",
        "n3",
        "rdf",
        "owl",
        "jsonld",
        "json",
        "ttl.gz",
        "srj",
        "srx",
        "tsv",
        "csv",
    ],
)
def test_every_rdf_syntax_gives_the_dataset_of_a_table_and_its_nodes(cli, suffix):
    triples = random_graph(suffix, [f"http://e.example/n{i}" for i in range(12)])
    if suffix in ("srj", "srx", "tsv", "csv"):
        store = ox.Store()
        store.extend(ox.Quad(*triple) for triple in statements(triples))
        content = store.query("SELECT * { ?s ?p ?o }").serialize(
            format=ox.QueryResultsFormat.from_extension(suffix)
        )
    else:
        syntax = {"owl": "rdf", "json": "jsonld", "ttl.gz": "ttl"}.get(suffix, suffix)
        content = ox.serialize(statements(triples), format=ox.RdfFormat.from_extension(syntax))
    result = cli("prep", save(f"x.{suffix}", gzip.compress(content) if "gz" in suffix else content))
    nodes = (
        f"id,type,name,http://e.example/height\n{triples[0][0]},http://e.example/Person,Zoë,1.5\n"
    )
    plain = cli(
        "prep",
        *headed("head,relation,tail", name="clean.csv")(triples),
        "--nodes",
        save("nodes.csv", nodes),
    )
    assert (result["id"], result["literals"]) == (plain["id"], 2)
    assert result["types"] == {"http://e.example/Person": 1}


def test_a_flag_is_obeyed_or_refused(cli):
    path = save("x.csv", "source,relation,target\na,r,b\n")
    assert graph_of(cli("prep --columns tail,relation,head", path)) == {("b", "r", "a")}
    path = save("y.csv", "head,tail,relation\na,b,r\n")
    assert "names or the columns' order" in cli.fails("prep --columns head,relation,tail", path)


def test_typed_columns(cli):
    table = pl.DataFrame({"head": [1, 2], "relation": [b"r", b"r"], "tail": [2.0, 3.0]})
    others = {"took": pl.duration(days=1), "vector": [0.5], "raw": pl.lit(b"\xff")}
    table.with_columns(**others).select(*others, *table.columns).write_parquet("x.parquet")
    assert graph_of(cli("prep x.parquet")) == {("1", "r", "2"), ("2", "r", "3")}
    assert "'took' holds Duration" in cli.fails("prep x.parquet --columns head,took,tail")
    assert graph_of(cli("prep", save("x.jsonl", '{"h": 7.0, "r": 1e3, "t": 7}'))) == {
        ("7.0", "1e3", "7")
    }


def test_a_sheet_can_be_named(cli):
    with xlsxwriter.Workbook("x.xlsx") as book:
        for name, rows in {"Old": [[1, "r", 2]], "New": [[1, "r", 3], [1, "r"]]}.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate([["head", "relation", "tail"], *rows], 2):
                sheet.write_row(i, 0, row)
    assert "x.xlsx#Old" in cli.fails("prep x.xlsx")
    assert graph_of(cli("prep x.xlsx#Old")) == {("1", "r", "2")}
    assert "x.xlsx#New, row 5: the tail is missing" in cli.fails("prep x.xlsx#New")


def test_blank_nodes_belong_to_their_file_unless_the_files_are_splits(cli):
    content = f"_:{'a' * 32} <urn:r> <urn:{{}}> .\n"
    files = [save(f"kg/{split}.ttl", content.format(split)) for split in ("train", "test")]
    assert cli("prep kg")["entities"] == cli("prep", *files)["entities"] == 3
    assert cli("prep", *(save(f"{x}.nt", content.format(x)) for x in "ab"))["entities"] == 4


def test_a_broken_statement_costs_no_other(cli):
    lines = [
        "<urn:a> <urn:r> <urn:lost",
        '<urn:a> <urn:r> "x"@zh-classical .',
        "<urn:a> <urn:r> <urn:b> .",
    ]
    result = cli("prep --skip-bad-lines", save("x.nt", "\n".join(lines)))
    assert (graph_of(result), result["literals"]) == ({("urn:a", "urn:r", "urn:b")}, 1)
    assert result["read_as"]["files"][0]["skipped"] == {"bad lines": 1}


def test_kgtk_literals_are_attributes(cli):
    rows = [
        "node1\tlabel\tnode2",
        "Q1\tP1\tQ2",
        "Q1\tlabel\t'Ana'@en",
        'Q1\tP2\t"a, b"',
        "Q1\tP3\t+1.5Q11573",
        "Q2\tP4\t^1970-01-02T00:00:00Z/11",
    ]
    result = cli("prep", save("x.tsv", "\n".join(rows)))
    assert table_of(result, "entities") == [("Q1", "Ana"), ("Q2", None)]
    assert table_of(result, "numbers") == [("Q1", "P3", 1.5, False), ("Q2", "P4", 86400, True)]


def test_a_header_in_one_split_only_is_noticed(cli):
    save("kg/train.txt", "".join(f"e{i}\tr\te{i + 1}\n" for i in range(9)))
    save("kg/test.txt", "who\tdoes\twhat\ne0\tr\te2\n")
    assert "test.txt, line 1" in cli.fails("prep kg")
    save("kg/test.txt", "e0\te2\tr\n")
    assert "second column holds entities" in cli.fails("prep kg")


def test_errors_name_the_member_of_an_archive(cli):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("kg/train.txt", "a\tr\tb\nb\tr\tc\nc\tr\n")
    assert f"{Path.cwd()}/x.zip/kg/train.txt, line 3" in cli.fails(
        "prep", save("x.zip", content.getvalue())
    )
