"""`embed-text`: which text a node has, the links between texts, and the user's own vectors."""

import sys
from pathlib import Path

import polars as pl
import pytest
import torch
import torch.nn.functional as F
from support import as_csv, save, weights_of, write_triples

from kgrctl.scoring import read_tensors
from kgrctl.text import links
from kgrctl.text.encoding import with_texts
from kgrctl_stages.text import embedding

NODES = [
    ("q1", "dog", "an animal that barks"),
    ("q2", "animal", "a living being"),
    ("q3", "hot dog", "a sausage in a bun"),
    ("q4", "dog", "to follow someone closely"),
    ("q5", "stand", "a stall that sells hot dogs"),
    ("q6", "puppy", "a young dog"),  # it has no edge
]


@pytest.fixture
def words(cli):
    write_triples(Path("words.tsv"), [(f"q{i}", "near", f"q{i % 5 + 1}") for i in range(1, 6)])
    save("nodes.csv", as_csv([("id", "name", "description"), *NODES]))
    return cli("prep words.tsv --nodes nodes.csv --holdout 0")


def stored_links(result):
    names = pl.read_ipc(Path(result["path"], "texts.arrow"))["name"]
    rows = read_tensors(Path(result["path"], "vectors.h5"))["links"].tolist()
    return {(names[x], kind, names[y]) for x, kind, y in rows}


@pytest.mark.parametrize(
    ("row", "text"),
    [
        (("Q42", None, None), None),
        (("/m/0kpys", None, None), None),
        (("pmid:9990509", None, None), None),
        (("Compound::DB00331", None, None), None),
        (("concept_city_new_york", None, None), "concept city new york"),
        (("http://example.org/ont#NewYork", None, None), "New York"),
        (("東京", None, None), "東京"),
        (("Q42", "Douglas Adams", "a writer"), "Douglas Adams, a writer"),
        (("Q42", "stool", "stool, a seat"), "stool, a seat"),
        (("Q42", None, "a writer"), "a writer"),
    ],
)
def test_a_nodes_text(row, text):
    nodes = pl.DataFrame(
        [row], dict.fromkeys(["name", "label", "description"], pl.String), orient="row"
    )
    assert with_texts(nodes)["text"].to_list() == [text] * bool(text)


@pytest.mark.usefixtures("words", "word_counts")
def test_links_by_name_and_by_vector(cli):
    result = cli("embed-text --data words")
    assert (result["entities"], result["nodes_without_edges"], result["width"]) == (5, 1, 256)
    found = stored_links(result)
    assert {("q1", links.MENTIONS, "q2"), ("q4", links.SAME_NAME, "q1")} <= found
    assert ("q5", links.MENTIONS, "q3") in found  # a plural, of two words
    assert all(source != target != "q6" for source, _, target in found)
    assert sum(x == "q6" and kind <= links.RELATED for x, kind, _ in found) == 5
    assert cli("embed-text --data words")["cached"]


@pytest.mark.parametrize("seed", range(3))
def test_the_index_finds_nearly_all_nearest_neighbours(seed):
    torch.manual_seed(seed)
    vectors = F.normalize(torch.randn(600, 6) @ torch.randn(6, 64)).half()
    targets = torch.arange(0, 600, 2)
    found, cosine = links.nearest(vectors, targets), vectors.float() @ vectors[targets].float().T
    best = targets[cosine.topk(3).indices]
    assert (best[:, :, None] == found[:, None]).any(2).float().mean() > 0.97
    assert torch.equal(found, links.nearest(vectors, targets))


@pytest.mark.usefixtures("words")
def test_an_interrupted_run_encodes_only_what_is_left(cli, monkeypatch, word_counts):
    monkeypatch.setattr(embedding, "PART", 2)
    whole, seen = cli("embed-text --data words --encoder a"), []

    def encode(texts):
        seen.append(texts)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return word_counts(texts)

    monkeypatch.setattr(embedding, "encoder", lambda *_: encode)
    assert cli.invoke("embed-text --data words --encoder b").exit_code
    resumed = cli("embed-text --data words --encoder b")
    assert seen[3:] == [seen[2]]
    assert weights_of(resumed, "vectors.h5") == weights_of(whole, "vectors.h5")
    assert not list((cli.workspace / "tmp").iterdir())


@pytest.mark.usefixtures("words")
def test_a_real_encoder(cli):
    pytest.importorskip("sentence_transformers")
    tried = cli.invoke("embed-text --data words")
    if "Cannot load the encoder" in tried.stderr:
        pytest.skip("needs the model hub")
    result = cli("embed-text --data words")
    assert result["width"] == 384
    assert ("q6", links.CLOSEST, "q1") in stored_links(result)
    Path("empty").mkdir()
    assert "give that as --encoder" in cli.fails("embed-text --data words --encoder empty")


@pytest.mark.usefixtures("words")
@pytest.mark.parametrize("library", ["sentence_transformers", "usearch"])
def test_a_missing_extra_is_named(cli, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    assert "kgrctl[text]" in cli.fails("embed-text --data words")


def test_ids_alone_are_refused(cli):
    pytest.importorskip("usearch")
    cli("prep", write_triples(Path("ids.tsv"), [(f"Q{i}", "P1", f"Q{i + 1}") for i in range(9)]))
    assert "no words, only ids" in cli.fails("embed-text --data ids")


VECTORS = [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 0]]


@pytest.mark.usefixtures("words")
def test_own_vectors_in_any_layout_give_the_same_result(cli):
    pytest.importorskip("usearch")
    plain = pl.DataFrame({"id": ["q1", "q2", "q3", "q4"], "bits": VECTORS})
    layouts = [
        plain,
        plain.reverse().with_columns(
            pl.col("bits").cast(pl.Array(pl.Float64, 4)), note=pl.lit("x")
        ),
        plain.select(fingerprint=pl.col("bits").cast(pl.List(pl.Boolean)), molecule="id"),
        pl.concat([plain, plain[:1], pl.DataFrame({"id": ["other", "q5"], "bits": [[1], None]})]),
    ]
    found = set()
    for table in layouts:
        table.write_parquet("own [1].parquet")
        result = cli("embed-text --data words --vectors", "own [1].parquet")
        assert (result["cached"], result["entities"], result["without_text"]) == (False, 4, 1)
        found.add(weights_of(result, "vectors.h5"))
    assert len(found) == 1
    assert ("q3", links.CLOSEST, "q4") in stored_links(result)


@pytest.mark.usefixtures("words")
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["q1", "q2"], "a": [1.0, 2.0]}, "one column of lists"),
        ({"id": ["x", "y"], "v": VECTORS[:2]}, "ids are like 'q1'"),
        ({"id": ["q1", "q1", "q2"], "v": VECTORS[:3]}, "'q1' is given two"),
        ({"id": ["q1", "q2", "q3"], "v": [[1, 2], [1], [2, 1]]}, "'q2' has a vector of another"),
        ({"id": ["q1", "q2"], "v": [[1.0], [float("nan")]]}, "'q2' has a number that is missing"),
        (None, "Cannot read"),
    ],
)
def test_bad_vectors_are_refused(cli, columns, message):
    pytest.importorskip("usearch")
    save("own.parquet", "id,vector")
    if columns:
        pl.DataFrame(columns).write_parquet("own.parquet")
    assert message in cli.fails("embed-text --data words --vectors own.parquet")
