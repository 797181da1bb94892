"""Files as people really save them give the clean file's graph, or a message naming the cause."""

import bz2
import csv
import gzip
import io
import lzma
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from support import as_csv, graph_of, named_splits, save, write_splits, write_triples

NAMES = ["NA", "null", "nan", "None", "true", "007", "7", "7.0", "1e3", "Ada Lovelace", "a, b: c"]
NAMES += ['"quoted"', 'say "hi', "Zoë", "東京", "#1", "=1+1", "x;y"]
TRIPLES = [
    (name, relation, NAMES[(i + step) % len(NAMES)])
    for step, relation in enumerate(["likes", "likes_inverse"], 1)
    for i, name in enumerate(NAMES)
]
TSV = "".join("\t".join(row) + "\n" for row in TRIPLES)


def as_frame(write):
    content = io.BytesIO()
    rows = [[cell.replace("ë", "e\u0308") for cell in row] for row in TRIPLES]
    write(pl.DataFrame(rows, ["subject", "predicate", "object"], orient="row"), content)
    return content.getvalue()


HEADER = ["Subject", "Predicate", "Object"]
INDEXED = [
    ["", *HEADER, "note"],
    *([i, *row, "" if i % 2 else "x"] for i, row in enumerate(TRIPLES)),
]
SAME = {
    "clean.tsv": TSV,
    "crlf.txt": TSV.replace("\n", "\r\n"),
    "cr.txt": TSV.replace("\n", "\r"),
    "bom.tsv": "\ufeff" + TSV,
    "blank-lines.tsv": "\n" + TSV.replace("\n", "\n\t\t\n \n").rstrip(),
    "spaces.tsv": TSV.replace("\t", " \t "),
    "empty-columns.tsv": "".join("\t" + "\t".join(row) + "\t\n" for row in TRIPLES),
    "lookalikes.tsv": TSV.replace("ë", "e\u0308", 1).replace("Ada ", "Ada\xa0", 1),
    "all-quoted.tsv": as_csv(TRIPLES, delimiter="\t", quoting=csv.QUOTE_ALL),
    "excel.tsv": "".join("\t".join(as_csv([[x]]).strip() for x in row) + "\n" for row in TRIPLES),
    "r.tsv": as_csv(
        [HEADER, *([i, *row] for i, row in enumerate(TRIPLES, 1))],
        delimiter="\t",
        quoting=csv.QUOTE_ALL,
        doublequote=False,
        escapechar="\\",
    ),
    "commented.tsv": "# Exported today,\tby\tme\n#\n" + TSV + "#the end\n# of\tit\n",
    "commented-header.tsv": "#head\trelation\ttail\n" + TSV,
    "counted.txt": f"{len(TRIPLES)}\n{TSV}",
    "trailing-tabs.tsv": TSV.replace("\n", "\t" * 1000 + "\n", 1),
    "long-note.csv": as_csv([[*HEADER, "note"], [*TRIPLES[0], "x" * 200_000], *TRIPLES]),
    "spark.csv": as_csv([["_c0", "_c1", "_c2"], *TRIPLES]),
    "twice.tsv": TSV + TSV,
    "header.tsv": "head\trelation\ttail\n" + TSV,
    "joined.tsv": 2 * ("head\trelation\ttail\n" + TSV),
    "reordered.tsv": "h\tt\tr\n" + "".join(f"{h}\t{t}\t{r}\n" for h, r, t in TRIPLES),
    "z[1].TSV.gz": gzip.compress(TSV.encode()),
    "z.tsv.bz2": bz2.compress(TSV.encode()),
    "z.csv.xz": lzma.compress(as_csv(TRIPLES).encode()),
    "comma.csv": as_csv(TRIPLES),
    "comma.txt": as_csv(TRIPLES),
    "semicolon.csv": as_csv(TRIPLES, delimiter=";"),
    "spaced.csv": as_csv(TRIPLES, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "indexed.csv": as_csv(INDEXED),
    "titled.csv": as_csv([["My facts", "", ""], [], HEADER, *TRIPLES]),
    "table.parquet": as_frame(pl.DataFrame.write_parquet),
    "stream.arrow": as_frame(pl.DataFrame.write_ipc_stream),
    "table.parquet.gz": gzip.compress(as_frame(pl.DataFrame.write_parquet)),
    "table.arrow": as_frame(pl.DataFrame.write_ipc),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_graph_as_the_clean_file(cli, tmp_path, name):
    result = cli("prep", save(name, SAME[name]))
    assert graph_of(result) == set(TRIPLES)
    assert (result["entities"], result["relations"]) == (len(NAMES), 2)
    assert result["id"] == cli("prep", save("reference.tsv", TSV))["id"]


SWAPPED = "".join(f"{h}\t{t}\t{r}\n" for h, r, t in TRIPLES)
ODD_HEADER = "person\tfeeling\tfriend\n" + TSV
FLAGGED = {
    "utf-16": (TSV.encode("utf-16"), "--encoding utf-16"),
    "utf-16-le": (TSV.replace("ë", "e").replace("東京", "T").encode("utf-16-le"), "--encoding"),
    "swapped": (SWAPPED, "--columns head,tail,relation"),
    "relation-first": ("".join(f"{r}\t{h}\t{t}\n" for h, r, t in TRIPLES), "relation,head,tail"),
    "half-header": ("predicate\tobject\tsince\n" + TSV, "--columns"),
    "odd-header": (ODD_HEADER, "--header"),
    "title-as-wide": (
        "Exported\ttoday\tby me\nhead\trelation\ttail\n" + TSV,
        "Remove the rows above",
    ),
    "bipartite": (
        "".join(f"drug{i}\tillness{i}\ttreats\n" for i in range(4)),
        "head,tail,relation",
    ),
    "weighted-pairs": ("a\tx\t0.5\nb\ty\t0.25\nb\tx\t1\n", "head,tail,_ --relation"),
    "two-families": (
        "head,relation,tail,source,target\na,r,b,c,d\n",
        "--columns source,relation,target",
    ),
    "dates-as-ends": (
        "who,relation,firm,from,to\na,r,b,1999,2004\n",
        "--columns who,relation,firm",
    ),
    "unknown-relation": ("source,verb,target\na,r,b\n", "--columns source,verb,target"),
    "float-ids": ("1,r,2.0\n2,r,3.0\n", "--columns"),
    "some-quoted": ('"ana"\tr\tbo\nbo\tr\tana\n', "--no-quotes"),
    "n-triples": ("<urn:a> <urn:r> <urn:b> .\n", "suffix .nt"),
    "cut-short": ("3\na\tr\tb\nb\tr\tc\n", "announces 3 rows, but 2"),
    "nodes": ("id\tcategory\tname\nana\tPerson\tAna\n", "--nodes"),
    "small-odd-header": ("person,verb,thing\nana,knows,bo\n", "--header"),
    "cypher": ('n.name,type(r),m.name\n"Ana","KNOWS","Bo"\n', "--header"),
    "single-quotes": ("'ana','knows','bo'\n", "Python"),
    "some-notes": (TSV.replace("\n", "\tchecked\n", 1), "more fields"),
    "bars": (as_csv(TRIPLES, delimiter="|"), "--separator"),
    "weights": (TSV.replace("\n", "\t0.5\n"), "--columns"),
}


@pytest.mark.parametrize("name", FLAGGED)
def test_an_ambiguous_file_names_the_flag(cli, tmp_path, name):
    content, flag = FLAGGED[name]
    assert flag in cli.fails("prep", save("data.txt", content))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("utf-16", "--encoding utf-16"),
        ("swapped", "--columns head,tail,relation"),
        ("odd-header", "--header"),
        ("odd-header", "--columns person,feeling,friend"),
        ("bars", "--separator bar"),
        ("some-notes", "--columns head,relation,tail,_"),
        ("weights", "--columns head,relation,tail,_"),
    ],
)
def test_the_flag_then_gives_the_same_graph_of(cli, tmp_path, name, flags):
    assert graph_of(cli(f"prep {flags}", save("data.txt", FLAGGED[name][0]))) == set(TRIPLES)


@pytest.mark.parametrize("header", ["", "head\trelation\ttail\n"])
@pytest.mark.parametrize(
    "line", ["a\tb", "a\t\tb", "\tr\tb", "a\tr\t ", "a\tr\tb\tc", "a\t\tr\tb", "a"]
)
def test_a_malformed_line_is_named(cli, tmp_path, header, line):
    path = save("data.tsv", f"{header or chr(10)}a\tr\tb\n\n{line}\nb\tr\tc\n")
    assert f"{path}, line 4:" in cli.fails("prep", path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", 'a,r,"two\nlines"\nb,r\nc,r,d\n', "line 3:"),
        ("x.csv", 'a,r,b\nb,r,"open\nc,r,d\n', "line 2: a quote"),
        ("x.tsv", b"a\tr\tb\nZo\xeb\tr\tb\n", "line 2: not valid utf-8"),
        ("x.tsv", "", "no training triples"),
        ("x.tsv", "head\trelation\ttail\n", "no training triples"),
        ("x.tsv.gz", gzip.compress(TSV.encode())[:-20], "Cannot read"),
        ("x.parquet", TSV, "Cannot read"),
        ("x.nt", "<http://x.example/a> <http://x.example/r> oops .\n", "line 1"),
    ],
)
def test_a_broken_file_is_named(cli, tmp_path, name, content, cause):
    message = cli.fails("prep", save(name, content))
    assert name in message
    assert cause in message


def test_a_first_triple_is_not_lost_for_looking_like_a_header(cli, tmp_path):
    def chain(relation):
        rows = [(f"node{i}", relation, f"node{i + 1}") for i in range(1, 5)]
        return write_triples(tmp_path / "x.tsv", rows)

    assert cli("prep", chain("next"))["entities"] == 5
    assert "line 1: this could be a header or a triple" in cli.fails("prep", chain("edge"))
    assert cli("prep --no-header", chain("edge"))["entities"] == 5


def test_a_list_of_columns_that_leaves_out_an_empty_one(cli):
    assert "found 4" in cli.fails(
        "prep --columns head,tail,relation", save("x.csv", "id,from,to,label\n0,x\n")
    )


def test_lone_quotes_and_hashes_stay_in_names(cli):
    rows = [
        ("#1 Hits", "on", '12" single'),
        ('"Weird Al" Y', "sang", '"Heroes"'),
        ('"a', "on", "b"),
    ]
    assert graph_of(cli("prep", write_triples(Path("x.tsv"), rows))) == set(rows)


def test_labels_that_match_nothing_are_refused(cli, tmp_path):
    swapped = save("labels.tsv", "Namibia\tNA\n")
    assert "first column" in cli.fails("prep", save("x.tsv", TSV), "--labels", swapped)


def test_more_relations_than_entities_is_no_swap(cli, tmp_path):
    rows = [(f"e{i % 3}", f"r{i}", f"e{(i + 1) % 3}") for i in range(12)]
    assert cli("prep", write_triples(tmp_path / "x.tsv", rows))["relations"] == 12


def test_rdf_leaves_out_literals_and_is_repeatable(cli, tmp_path):
    turtle = '@prefix : <urn:> . :a :r :b, [ :r :c ] ; :age 7 ; :name "A"@en .'
    result = cli("prep", save("x.ttl", turtle))
    assert (result["entities"], result["literals"], len(graph_of(result))) == (4, 2, 3)
    assert cli("prep --force x.ttl")["id"] == result["id"]
    result = cli("prep", save("y.nt", '<urn:a> <urn:r> _:b .\n_:b <urn:r> "7" .\n'))
    assert (graph_of(result), result["literals"]) == ({("urn:a", "urn:r", "_:b")}, 1)


def test_a_folder_of_splits(cli, tmp_path):
    train, valid, test = TRIPLES[:30], TRIPLES[30:33], [*TRIPLES[33:], ("new", "likes", "NA")]
    folder = write_splits(
        tmp_path / "kg", facts=train[:20], train=train[15:], test=test + train[:2]
    )
    save(folder / "dev.tsv.gz", gzip.compress("".join("\t".join(x) + "\n" for x in valid).encode()))
    result = cli("prep", folder)
    assert named_splits(result) == {"train": set(train), "valid": set(valid), "test": set(test)}
    assert (result["name"], result["duplicates"], result["overlap"]) == ("kg", 5, 2)


def test_a_missing_validation_file_is_carved_from_train(cli, tmp_path):
    splits = named_splits(
        cli("prep", write_splits(tmp_path / "kg", train=TRIPLES[3:], test=TRIPLES[:3]))
    )
    assert splits["valid"]
    assert splits["train"] | splits["valid"] == set(TRIPLES[3:])


def test_two_files_for_one_split_are_refused(cli, tmp_path):
    folder = write_splits(tmp_path / "kg", train=TRIPLES, valid=TRIPLES, dev=TRIPLES)
    assert "both dev.txt and valid.txt" in cli.fails("prep", folder)


def test_a_folder_cannot_take_a_registered_name(cli, tmp_path):
    assert (
        cli("prep", write_splits(tmp_path / "in" / "umls", train=TRIPLES))["name"] == "umls-local"
    )


def test_a_split_by_date_holds_out_the_latest(cli, tmp_path):
    rows = [(*row, date(2020 + i // 4, 1, 31)) for i, row in enumerate(TRIPLES)]
    path = save("x.csv", as_csv([[*HEADER, "since"], *reversed(rows)]))
    splits = named_splits(cli("prep --split-by since", path))
    assert (splits["valid"], splits["test"]) == (set(TRIPLES[-8:-4]), set(TRIPLES[-4:]))
    path.write_text(path.read_text().replace("2028-01-31", "01/02/2028"))
    assert "line 2: '01/02/2028'" in cli.fails("prep --split-by since", path)


def test_the_profile(cli, tmp_path):
    chain = [(f"p{i}", "parent", f"p{i + 1}") for i in range(8)]
    train = chain + [(t, "child", h) for h, _, t in chain]
    train += [row[::way] for row in [("p0", "wed", "x"), ("y", "wed", "z")] for way in (1, -1)]
    test = [("p0", "wed", end) for end in ("p1", "p2", "p7", "lost")]
    profile = cli(
        "prep", write_splits(tmp_path / "kg", train=train, valid=[("x", "wed", "y")], test=test)
    )["profile"]
    assert (profile["symmetric"], profile["inverse"]) == (["wed"], [["child", "parent"]])
    assert profile["test_hops"] == {"1": 0.25, "2": 0.25, "3": 0, "4": 0, "5": 0, "more": 0.5}
    assert (profile["entities_not_in_train"], profile["degree"]["max"]) == (1, 4)
