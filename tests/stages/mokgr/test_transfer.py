"""A model on graphs that it was not trained on."""

import shutil
from pathlib import Path

import pytest
import torch
from support import QUICK, named_splits, write_splits, write_triples

import kgrctl
from kgrctl import Artifact
from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.scoring import load_own_scorer
from kgrctl_stages.commands.demo import family_tree

TRAIN = f"train-mokgr {QUICK} --epochs 2 --data"


def renamed(splits, keep=lambda relation: True):
    return {k: [(f"{h}'", r, f"{t}'") for h, r, t in v if keep(r)] for k, v in splits.items()}


def test_renamed_entities_score_the_same(cli, kin, tmp_path):
    cli(TRAIN, kin)
    folder = write_splits(tmp_path / "twin", **renamed(named_splits(cli("prep", kin))))
    twin, own = cli("eval --model kin/mokgr --data", folder), cli("eval --data kin --model mokgr")
    assert (twin["mrr"], twin["trained_on"]) == (pytest.approx(own["mrr"], abs=0.01), 0)


def test_relations_are_matched_by_name_not_by_id(cli, tmp_path):
    splits = named_splits(cli("prep", write_triples(tmp_path / "kin.tsv", family_tree(couples=8))))
    cli(TRAIN, "kin")
    fewer = renamed(splits, lambda relation: relation != "aunt_of")  # the first, so all ids shift
    padded = fewer | {"train": [*fewer["train"], ("x", "aunt_of", "y")]}
    shifted, aligned = (
        cli("eval --model kin/mokgr --data", write_splits(tmp_path / name, **parts))
        for name, parts in (("fewer", fewer), ("padded", padded))
    )
    assert shifted["hits1"] == pytest.approx(aligned["hits1"], abs=0.02)
    assert shifted["mrr"] > 0.8


def test_test_triples_that_the_model_trained_on_are_left_out(cli, kin, tmp_path):
    splits = named_splits(cli("prep", kin))
    cli(TRAIN, "kin")
    moved = set(sorted(splits["train"])[::40])
    splits |= {"train": splits["train"] - moved, "test": splits["test"] | moved}
    result = cli("eval --model kin/mokgr --data", write_splits(tmp_path / "resplit", **splits))
    assert (result["trained_on"], result["queries"]) == (
        len(moved),
        2 * len(splits["test"] - moved),
    )


def test_unknown_relations_and_entity_embeddings_are_refused(cli, kin):
    cli(TRAIN, kin)
    cli("pretrain-gnn --epochs 1 --data kin")
    other = kin.with_name("other.tsv")
    other.write_text(kin.read_text().replace("aunt_of", "tante_de"))
    cli("prep", other)
    assert "'tante_de'" in cli.fails("eval --data other --model kin/mokgr")
    assert "entity embeddings" in cli.fails("eval --data other --model kin/gnn")


@pytest.mark.usefixtures("mirror")
def test_a_registered_inductive_split(cli):
    cli(f"{TRAIN} wn18rr-v1 --epochs 0.3")
    result = cli("eval --data wn18rr-v1 --model mokgr")
    assert (result["queries"], result["protocol"]["graph"]) == (2 * (185 + 188), "ind_train")
    assert result["mrr"] > 0.55
    cli("pretrain-gnn --data wn18rr-v1 --epochs 0")
    assert "entity embeddings" in cli.fails("eval --data wn18rr-v1 --model gnn")


def test_weights_and_card_suffice_without_the_training_data(cli, kin):
    trained, workspace = cli(TRAIN, kin), kgrctl.Workspace(cli.workspace)
    model = workspace.open(trained["id"])
    dataset = Dataset.load(model.input("data"), torch.device("cpu"))
    alone = Artifact.open(shutil.copytree(model.path, Path("elsewhere", model.id)))
    scores = (load_own_scorer(x, dataset, Runtime.choose(0)) for x in (model, alone))
    assert torch.equal(*(scorer.without(dataset.train[:9]) for scorer in scores))
