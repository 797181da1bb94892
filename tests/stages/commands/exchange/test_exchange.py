import json
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl
import pytest
import torch
from support import QUICK, Cli, write_triples

import kgrctl
from kgrctl.scoring import load_own_scorer
from kgrctl_stages.commands.demo import family_tree

ASK = "--head man-1 --relation father_of --include-known --explain"


@pytest.fixture
def other(tmp_path):
    return Cli(tmp_path / "other")


@pytest.mark.parametrize("model", ["mokgr", "lrgcn", "blend"])
def test_a_model_travels_as_one_file(trained, other, model):
    trained("blend --data kin --model mokgr,rl")
    trained("export model", model, "model.zip")
    assert other("import model.zip") == other("import model.zip")
    ask = f"predict --data kin --model {model} {ASK}"
    assert other(ask) == trained(ask)
    assert "exists already" in trained.fails("export model", model, "model.zip")


def test_an_import_moves_no_name(trained, other, kin):
    trained("export model second a.zip")
    assert "Give --name" in trained.fails("import a.zip --name mokgr")
    other("prep", kin)
    assert "Give --data" in other.fails("import a.zip")
    assert "registered" in other.fails("import a.zip --data wn18rr")
    assert other("import a.zip --data theirs")["data"] == "theirs"
    assert other("eval --data kin --model theirs/second")["mrr"] > 0


def test_damaged_and_foreign_files_leave_nothing(trained, other, tmp_path):
    made = trained("export model mokgr good.zip")
    with ZipFile("good.zip") as good:
        members = {name: good.read(name) for name in good.namelist()}
    weights, index = f"{made['id']}/weights.h5", json.loads(members["kgrctl.json"])
    for changed in (
        members | {weights: members[weights][:-1]},
        members | {f"{made['id']}/more.txt": b""},
        members | {"kgrctl.json": json.dumps(index | {"id": "../.."})},
        {name: content for name, content in members.items() if not name.endswith("triples.h5")},
        {name.replace(made["id"], "0" * 16): content for name, content in members.items()},
        {},
    ):
        with ZipFile("bad.zip", "w") as bad:
            for name, content in changed.items():
                bad.writestr(name, content)
        assert "damaged" in other.fails("import bad.zip")
    Path("bad.zip").write_bytes(Path("good.zip").read_bytes()[:999])
    assert "damaged" in other.fails("import bad.zip")
    with ZipFile("good.zip", "a") as good:
        good.writestr("../../../escaped", "")
    other("import good.zip")
    assert not list(tmp_path.rglob("escaped"))


def test_an_import_mends_a_damaged_model(trained):
    trained("export model mokgr good.zip")
    Path(trained("show mokgr")["path"], "weights.h5").write_bytes(b"")
    trained("import good.zip")
    assert trained("eval --data kin --model mokgr")["mrr"] > 0


def test_an_index_that_expands_is_not_read(other):
    with ZipFile("big.zip", "w", ZIP_DEFLATED) as big:
        big.writestr("kgrctl.json", " " * 2**25)
    assert "damaged" in other.fails("import big.zip")


def test_labels_that_came_after_training_travel_too(cli, other, kin):
    cli(f"train-mokgr {QUICK} --data", kin)
    cli("prep", kin, "--labels", write_triples(Path("names.tsv"), [("man-1", "Adam")]))
    cli("export model mokgr model.zip")
    other("import model.zip")
    assert other("predict --data kin --head Adam --relation father_of")["answers"]


@pytest.mark.parametrize("model", ["mokgr", "gnn", "rl"])
def test_embeddings(trained, model):
    for name in ("e.parquet", "e.tsv"):
        trained("export embeddings", model, name)
    table, loaded = (
        pl.read_parquet("e.parquet"),
        kgrctl.load("kin", model, graph="train", workspace=trained.workspace, gpus=0),
    )
    entities = table.filter(kind="entity")
    assert entities["name"].to_list() == loaded.entities.names.to_list()
    assert table.filter(kind="inverse")["name"].to_list() == loaded.relations.names.to_list()
    scorer = load_own_scorer(loaded.artifact, loaded.dataset, loaded.runtime)
    expected = scorer.embeddings()[0].detach().float()
    torch.testing.assert_close(torch.tensor(entities["vector"].to_list()), expected)
    text = pl.read_csv("e.tsv", separator="\t")["vector"][0]
    assert list(map(float, text.split(", "))) == pytest.approx(expected[0].tolist())


def test_rules_and_history(trained):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    trained("export rules lrgcn rules.parquet")
    assert pl.read_parquet("rules.parquet").head(20).to_dicts() == trained("show lrgcn")["rules"]
    assert "has no rules" in trained.fails("export rules mokgr more.tsv")
    assert "not a model" in trained.fails("export rules kin more.tsv")
    trained("export tensorboard mokgr logs")
    (run,) = Path("logs").iterdir()
    logged = events.EventAccumulator(str(run)).Reload().Scalars("valid_mrr")
    history = trained("show mokgr")["history"]
    assert [x.step for x in logged] == [row["step"] for row in history]
    assert [x.value for x in logged] == pytest.approx([row["valid_mrr"] for row in history])


@pytest.mark.parametrize("suffix", ["tsv", "nt", "parquet"])
def test_predicted_facts_can_be_prepared_again(cli, tmp_path, suffix):
    def odd(name):
        return f"http://example.org/{name}" if name.endswith("1") else f'"{name}" <é>'

    facts = [tuple(map(odd, fact)) for fact in family_tree(couples=4, generations=3)]
    cli(f"train-mokgr {QUICK} --data", write_triples(tmp_path / "odd.tsv", facts))
    listed = cli("predict --data odd --missing --top 30")["answers"]
    cli(f"predict --data odd --missing --top 30 --output new.{suffix}")
    again = cli(f"prep new.{suffix} --holdout 0")
    names = set(pl.read_ipc(Path(again["path"]) / "entities.arrow")["name"])
    expected = {row[end] for row in listed for end in ("head", "tail")}
    assert (again["train"], len(names)) == (30, len(expected))
    assert names >= {name for name in expected if suffix != "nt" or name.startswith("http")}
