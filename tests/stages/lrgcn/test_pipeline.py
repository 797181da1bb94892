import pytest
from support import as_folder, random_dataset, weights_of, write_triples

from kgrctl_stages.commands.demo import family_tree

JOINT = "train-lrgcn --gpus 0 --epochs 1 --data"


@pytest.fixture
def pretrained(cli, kin):
    cli("pretrain-gnn --gpus 0 --epochs 2 --data", kin)
    cli("pretrain-rl --gpus 0 --epochs 2 --width 16 --data kin")


def test_the_last_stage_works_alone_and_shares_its_seed_and_budget(cli, kin):
    command = f"{JOINT} {kin.name} --seed 7 --max-minutes 2"
    result = cli(command)
    assert [x["names"] for x in cli("ls")["artifacts"]] == [
        ["kin"],
        ["kin/gnn"],
        ["kin/rl"],
        ["kin/lrgcn"],
    ]
    configs = [cli("show", name)["config"] for name in ("gnn", "rl", "lrgcn")]
    assert [(c["seed"], c["gpus"], c["max_minutes"]) for c in configs] == [
        (7, 0, 0.8),
        (7, 0, 0.4),
        (7, 0, 0.8),
    ]
    assert cli("show kin")["config"]["seed"] == 0
    assert cli(command)["cached"]
    assert cli("eval --data kin --model lrgcn --split valid --no-filter-test")[
        "mrr"
    ] == pytest.approx(result["valid_mrr"])


def test_the_walker_learns_family_rules_and_weighing_them_helps(cli, tmp_path):
    tree = write_triples(tmp_path / "tree.tsv", family_tree())
    walker = cli("pretrain-rl --no-shaping --gpus 0 --epochs 3 --width 32 --lr 0.01 --data", tree)
    unweighted = cli("show rl")["history"][-1]["valid_mrr"]
    assert walker["valid_mrr"] > unweighted > 0.4
    assert cli("eval --data tree --model rl")["mrr"] > 0.75


@pytest.mark.usefixtures("pretrained")
def test_switches_retrain_without_mining_again(cli):
    switches = ["", "--beta 2", "--no-kd", "--no-lrc", "--no-kd --no-lrc", "--m-step literal"]
    runs = [cli(f"{JOINT} kin {switch}") for switch in switches]
    assert len(set(map(weights_of, runs))) == len(runs)
    assert all(run["upstream"]["rl"]["cached"] for run in runs)
    assert runs[0]["upstream"]["gnn"]["config"]["epochs"] == 2
    assert [x["stage"] for x in cli("ls")["artifacts"]].count("pretrain-rl") == 1


@pytest.mark.usefixtures("pretrained")
def test_show_prints_the_rules_by_name(cli):
    best = cli("show rl")["rules"][0]
    assert best.keys() == {"head", "body", "weight", "support", "positives"}
    assert best["positives"] < best["weight"] * (best["support"] + 2) < best["positives"] + 2
    assert best["head"] in cli.text("show rl")


@pytest.mark.usefixtures("pretrained")
def test_inputs_can_be_swapped_but_not_for_another_datasets(cli, kin):
    other = cli("pretrain-gnn --backbone complex --epochs 1 --name cx --data kin")
    assert cli("show", cli(f"{JOINT} kin --gnn cx")["id"])["inputs"]["gnn"] == other["id"]
    assert "needs a result of pretrain-gnn" in cli.fails(f"{JOINT} kin --gnn rl")
    cli("prep --seed 1 --name second", kin)
    assert "from the dataset kin, not from second" in cli.fails(f"{JOINT} second --rl kin/rl")


def test_the_paper_preset_runs_through(cli, kin):
    common = "--preset paper --epochs 1 --validations 1 --data"
    for stage in ("pretrain-gnn", "pretrain-rl", "train-lrgcn"):
        assert cli(f"{stage} {common}", kin)["epochs"] == 1
    assert cli("show gnn")["config"]["filters"] == 200


def test_held_out_random_triples_score_chance(cli, tmp_path):
    cli(JOINT, as_folder(tmp_path / "noise", random_dataset(100, 3, (300, 100, 500))))
    for model in ("gnn", "rl", "lrgcn"):
        assert cli("eval --data noise --model", model)["mr"] == pytest.approx(49.5, abs=3.5)
