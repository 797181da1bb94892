"""`train-mokgr` from the pretrained model, and from an earlier trained one."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import torch
from support import (
    QUICK,
    ROOT,
    as_folder,
    dataset_counts,
    dataset_of,
    interrupted_at,
    named_splits,
    random_dataset,
    weights_of,
    write_splits,
    write_triples,
)

from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, read_tensors
from kgrctl_stages.commands.demo import family_tree
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.presets import preset
from kgrctl_stages.mokgr.pretrained import SHIPPED
from kgrctl_stages.mokgr.pretrained.attributes import Attributes
from kgrctl_stages.mokgr.pretrained.finetuning import FineTuning
from kgrctl_stages.mokgr.pretrained.model import Pretrained
from kgrctl_stages.mokgr.pretrained.scorer import PretrainedScorer

TRAIN = "train-mokgr --gpus 0 --epochs 0.2"
VALID = "eval --split valid --no-filter-test --data"


def task_for(dataset, backend=None):
    config = MokgrConfig.of(preset({}, dataset_counts(), "cpu") | {"noise": 0.0})
    runtime, rows = Runtime.choose(0, backend), [-1] * (2 * dataset.relations + 1)
    model = Pretrained.of(read_tensors(SHIPPED / WEIGHTS), runtime.kernels, config, rows)
    return FineTuning(config, model, Attributes(dataset, []), runtime)


def test_fresh_learnt_vectors_change_no_score():
    dataset, kernels = random_dataset(), Runtime.choose(0).kernels
    plain = PretrainedScorer(Pretrained.of(read_tensors(SHIPPED / WEIGHTS), kernels), dataset)
    queries = dataset.valid.T[:2]
    assert torch.equal(task_for(dataset).scorer()(*queries), plain(*queries))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pairs_apart", [False, True])
def test_an_episode_asks_only_for_what_its_graph_lacks(seed, pairs_apart):
    dataset = random_dataset(entities=25, sizes=(300, 9, 9), seed=seed)
    vars(dataset)["pairs_apart"] = pairs_apart
    task = task_for(dataset)
    lessons = list(task.lessons(task.order(0, seed).long()))
    for context, _, triples in lessons:
        assert not context.graph.answers.contains(*triples.T).any()
        assert context.known.graph is context.graph
        if pairs_apart:
            source, _, target = context.graph.edges(triples[:, 0])
            apart = triples[source, 0] != triples[source, 2]
            assert not (apart & (target == triples[source, 2])).any()
    asked = torch.cat([lesson.triples for lesson in lessons])
    assert dataset.train_answers.contains(*asked.T).all()
    assert len(asked.unique(dim=0)) > 0.8 * task.examples


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_encoding_only_the_reached_profiles_gives_the_same_scores(backend):
    task = task_for(random_dataset(entities=300, sizes=(700, 5, 5)), backend)
    context, _, triples = next(task.lessons(task.order(0, 0)[:12].long()))
    given = View.without(context.graph, triples), *triples.T[:2].contiguous()
    whole, reached = (task.model(replace(context, exact=x), *given) for x in (True, False))
    assert torch.equal(whole.entity, reached.entity)
    listed, sample = whole.entity < 300, torch.tensor([0, 0, 7, 299])
    torch.testing.assert_close(whole.scores[listed], reached.scores[listed], atol=1e-3, rtol=0)
    expected = whole.background[:, context.classes.of_entity[sample]]
    torch.testing.assert_close(
        reached.features.prior_of_sample(sample), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("train", [[[0, 0, 1]], [[0, 0, 1], [1, 0, 2], [2, 1, 2]]])
def test_a_graph_of_a_few_triples_has_a_finite_loss(train):
    task = task_for(dataset_of(train, [[1, 0, 0]]))
    assert task.loss(task.order(0, 0).long()).isfinite()


def test_training_learns_what_statistics_cannot_tell(cli):
    """A shop of region k sells a product of region k. Only their relations' names say so."""
    facts = [(f"shop{i}", f"in{i % 4}", f"town{i}") for i in range(200)]
    facts += [(f"product{i}", f"from{i % 4}", f"farm{i}") for i in range(40)]
    sold = [(f"shop{i}", "sells", f"product{i % 40}") for i in range(200)]
    folder = write_splits(Path("shops"), train=facts + sold[40:], valid=sold[:40], test=[])
    trained = cli("train-mokgr --gpus 0 --epochs 3 --lr 0.01 --data", folder)
    assert trained["valid_mrr"] > 1.3 * trained["start_mrr"]
    assert not trained["kept_start"]


def test_more_layers_keep_the_pretrained_models_answers(cli, kin):
    trained = cli("train-mokgr --gpus 0 --start pretrained --max-length 6 --epochs 0 --data", kin)
    assert read_tensors(Path(trained["path"], WEIGHTS))["shape"][1] == 6
    assert cli("eval --data kin --model mokgr")["mrr"] > 0.85
    assert "--max-length 4, not 3" in cli.fails(
        f"{TRAIN} --start pretrained --max-length 3 --data kin"
    )


def test_the_start_is_kept_if_training_spoils_it(cli, kin):
    trained = cli(f"{TRAIN} --lr 3 --warmup 0 --no-fallback --data", kin)
    assert trained["kept_start"]
    assert trained["valid_mrr"] == trained["start_mrr"] > trained["baseline_mrr"]
    own, start = (cli(f"{VALID} kin --model {name}")["mrr"] for name in ("mokgr", "pretrained"))
    assert own == start


def test_held_out_random_triples_score_chance(cli):
    folder = as_folder(Path("noise"), random_dataset(100, 3, (600, 100, 500)))
    cli("train-mokgr --gpus 0 --epochs 1 --no-fallback --data", folder)
    result = cli("eval --data noise --model mokgr")
    assert result["mrr"] == pytest.approx(sum(1 / k for k in range(1, 97)) / 96, abs=0.012)


def test_it_serves_every_command(cli, kin):
    cli(f"{TRAIN} --data", kin)
    answers = cli("predict --missing --explain --data kin")["answers"]
    assert answers[0]["paths"][0]["confidence"]
    for kind in ("rules", "embeddings"):
        cli(f"export {kind} kin/mokgr {kind}.parquet")
    assert pl.read_parquet("rules.parquet")["confidence"].max() > 0.5
    vectors = pl.read_parquet("embeddings.parquet")
    assert vectors.group_by("kind").agg(pl.col("vector").n_unique())["vector"].min() > 5


def test_an_interrupted_run_ends_with_the_same_weights(cli, kin):
    command = f"{TRAIN} --epochs 1.5 --validations 3 --batch-size 48 --data"
    whole = cli(command, kin)

    with interrupted_at(4):
        assert cli.invoke(command, kin, "--patience", 5).exit_code
    resumed = cli(command, kin, "--patience", 5)
    histories = (pl.read_ipc(Path(x["path"], "history.arrow")) for x in (whole, resumed))
    assert next(histories)["loss"][-1] == next(histories)["loss"][-1]
    assert (weights_of(resumed), resumed["start_mrr"]) == (weights_of(whole), whole["start_mrr"])


@pytest.mark.parametrize(
    ("given", "start"),
    [
        ({}, "pretrained"),
        ({"lr": 0.1, "budget_peak": 9, "edge_budget": 64}, "pretrained"),
        ({"width": 32}, "scratch"),
        ({"decoys": 0}, "scratch"),
        ({"preset": "paper"}, "scratch"),
        ({"start": "scratch"}, "scratch"),
        ({"start": "pretrained", "width": 32}, "pretrained"),
    ],
)
def test_the_options_choose_the_start(given, start):
    assert MokgrConfig.of(preset(given, dataset_counts(), "cpu") | given).start == start


def test_a_benchmark_keeps_its_settings_unless_it_reads_text():
    data = dataset_counts(benchmark="wn18rr")
    starts = [MokgrConfig.of(preset(x, data, "cpu") | x).start for x in ({}, {"text": True})]
    assert starts == ["scratch", "pretrained"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--start pretrained --width 16", "The start has --width 32, not 16"),
        ("--start pretrained --preset paper", "starts from scratch"),
        ("--start mokgr --max-length 4", "The start has --max-length 3, not 4"),
        ("--start gnn", "needs a MoKGR"),
        ("--start absent", "no model called 'absent'"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(trained, flags, message):
    assert message in trained.fails(f"{TRAIN} --data kin {flags}")


@pytest.mark.parametrize("first", [TRAIN, f"train-mokgr {QUICK} --epochs 2"])
def test_an_update_takes_in_a_new_relation_and_new_entities(cli, kin, first):
    earlier = cli(f"{first} --no-fallback --data", kin)
    facts = list(family_tree(couples=4, generations=3))
    added = [(f"{h}'s pet", "belongs_to", h) for h, r, _ in facts if r == "wife_of"]
    write_triples(kin, [*facts, *added])  # the new relation sorts early, so ids shift
    updated = cli("train-mokgr --gpus 0 --start mokgr --data", kin)
    record = cli("show kin/mokgr")
    assert record["inputs"]["start"] == earlier["id"]
    assert updated["valid_mrr"] >= updated["start_mrr"] > 0.75 * earlier["valid_mrr"]
    found = cli("predict --relation belongs_to --data", kin, "--head", added[0][0])
    assert (found["id"], found["applied_to_new_graph"]) == (updated["id"], False)
    assert "the 2 datasets" in cli.text("export model kin/mokgr m.zip")


def test_a_fine_tuned_model_answers_for_a_relation_that_it_never_met(cli, kin):
    cli(f"{TRAIN} --data", kin)
    facts = list(family_tree(couples=4, generations=3))
    likes = [(h, "likes", t) for h, r, t in facts if r == "father_of"]
    write_triples(kin, [*facts, *likes[1:]])
    found = cli(f"predict --head {likes[0][0]} --relation likes --data", kin)
    assert (found["model"], found["answers"][0]["tail"]) == ("mokgr", likes[0][2])


def test_no_triple_judges_a_model_whose_start_was_trained_on_it(cli, kin):
    splits = named_splits(cli("prep", kin))
    cli(f"{TRAIN} --data kin")
    moved = sorted(splits["train"])[::20]
    again = {"train": splits["train"] - set(moved), "test": splits["test"] | set(moved[::2])}
    folder = write_splits(Path("again"), **again, valid=splits["valid"] | set(moved[1::2]))
    updated = cli(f"{TRAIN} --start kin/mokgr --data", folder)
    assert updated["valid_queries"] == 2 * len(splits["valid"])
    assert cli("eval --data again --model mokgr")["trained_on"] == len(moved[::2])
    folder = write_splits(Path("all-seen"), **again, valid=moved[1::2])
    assert (
        "every validation triple" in cli.invoke(f"{TRAIN} --start kin/mokgr --data", folder).stderr
    )


@pytest.mark.parametrize("release", ["0.1.0", "0.4.0"])
def test_a_released_model_can_be_a_start(cli, release):
    shutil.copytree(ROOT / "tests" / "stored" / release, cli.workspace)
    earlier = cli(f"{VALID} kin --model mokgr")["mrr"]
    updated = cli("train-mokgr --gpus 0 --data kin --start mokgr --name next")
    assert updated["start_mrr"] == pytest.approx(earlier, abs=1e-6)


@pytest.mark.parametrize(
    "flags",
    ["--edge-budget 0", "--dropout 0.2 --top-lengths 3", "--no-filtered-loss --max-memory 9"],
)
def test_options_that_no_weight_depends_on_apply_to_the_start(cli, kin, flags):
    trained = cli(f"{TRAIN} {flags} --data", kin)
    assert trained["start_mrr"] > 0.8
    assert cli(f"{VALID} kin --model mokgr")["mrr"] == pytest.approx(trained["valid_mrr"])
