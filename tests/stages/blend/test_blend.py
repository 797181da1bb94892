import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, as_folder, random_dataset, weights_of

from kgrctl.scoring import Scores
from kgrctl_stages.blend.fitting import Examples, choose
from kgrctl_stages.blend.scorer import opinion


def examples(skill_RP, count=1200):
    """Each part puts the answer `skill` standard deviations above its rivals."""
    torch.manual_seed(0)
    skill = torch.tensor(skill_RP)
    relation = torch.arange(count) % len(skill)
    own = skill[relation] + torch.randn(count, skill.shape[1])
    scores = torch.randn(count, 12, skill.shape[1]) - own[:, None]
    found = Examples(scores, torch.ones(count, 12) > 0, relation, torch.ones(count) > 0)
    return found, torch.randint(4, (count,)), len(skill)


def test_weights_follow_skill_and_relations_get_their_own_only_where_that_helps():
    weights, form = choose(*examples([[2.0, 1.0, 0.0]] * 2), False)
    assert form == "shared"
    assert weights[0].tolist() == pytest.approx([2, 1, 0], abs=0.25)
    weights, form = choose(*examples([[2.0, 0.0], [0.0, 2.0]]), None)
    assert form == "per relation"
    assert (weights / weights.sum(1, keepdim=True)).diagonal().min() > 0.8


@given(st.lists(st.sampled_from([-1e4, -7.0, -1.5, 0.0, 60.0]), min_size=1, max_size=6))
def test_an_opinion_keeps_the_order_and_vetoes_nothing(values):
    scores = torch.tensor([values])
    found = opinion(Scores(scores.clone())).dense()
    assert torch.equal(found > found.T, scores > scores.T)
    assert found.isfinite().all()
    assert found.max() - found.min() < 100


def test_a_blend_is_a_model_like_any_other(trained):
    blend = trained("blend --data kin --model mokgr,second --model gnn --model rl")
    assert sum(blend["weights"].values()) == pytest.approx(1)
    ranked = {
        name: trained("eval --data kin --split valid --model", name)["mrr"]
        for name in ("blend", "mokgr", "second", "gnn", "rl")
    }
    assert ranked["blend"] == pytest.approx(blend["valid_mrr"])
    assert ranked["blend"] > max(ranked.values()) - 0.02
    one = trained("eval --data kin --model blend --split valid --batch-size 1")
    assert one["mrr"] == ranked["blend"]
    ask = "predict --data kin --model blend --head man-1 --relation father_of --include-known"
    best = trained(ask, "--explain", "--paths", 4)["answers"][0]
    assert {path["part"].split()[0] for path in best["paths"]} <= {"train-mokgr", "pretrain-rl"}
    assert len({str(path["triples"]) for path in best["paths"]}) == len(best["paths"]) > 1
    assert sum(best["choices"]["weights"].values()) == pytest.approx(1)
    assert "(from train-mokgr" in trained.text(ask, "--explain")
    assert "were made from it" in trained.fails("rm kin/second")


def test_refusals(trained):
    assert "two or more" in trained.fails("blend --data kin --model mokgr")
    assert "twice" in trained.fails("blend --data kin --model mokgr,kin/mokgr")
    assert "no model called 'nope'" in trained.fails("blend --data kin --model mokgr,nope")
    trained("pretrain-gnn --data kin --gpus 0 --epochs 1 --name other")
    trained("blend --data kin --model gnn,other")
    ask = "predict --data kin --model blend --head man-1 --relation father_of --explain"
    assert "no explanations" in trained.fails(ask)


def test_a_blend_of_portable_models_ranks_unseen_entities(cli, tmp_path):
    first, second = random_dataset(), random_dataset(entities=30, seed=1)
    unseen = {f"ind_{split}": getattr(second, split).tolist() for split in ("train", "test")}
    cli("prep", as_folder(tmp_path / "two", first, **unseen))
    for seed in "01":
        cli(f"train-mokgr --data two {QUICK} --seed {seed} --name m{seed}")
    made = cli("blend --data two --model m0,m1 --per-relation")
    assert cli("eval --data two --model blend")["protocol"]["graph"] == "ind_train"
    assert weights_of(cli("blend --data two --model m0,m1 --per-relation --force")) == weights_of(
        made
    )
