from pathlib import Path

import polars as pl
import pytest
from support import QUICK, dataset_counts, weights_of

from kgrctl.pipeline.request import resolve
from kgrctl_stages.mokgr import MokgrConfig, stage
from kgrctl_stages.mokgr.presets import RULES, TABLES, preset

TRAIN = f"train-mokgr {QUICK} --max-length 4 --top-lengths 2"
TRAIN += " --budget-start 2 --budget-peak 3 --budget-end 2"
ABLATIONS = [
    "--importance-weight 0",
    "--load-weight 0",
    "--noise 0",
    "--noise 0.2",
    "--no-length-experts",
    "--no-binary-gate",
    *(f"--pruners {expert}" for expert in ("score", "attention", "semantic")),
    *(
        f"--pruner-weights equal --pruners {experts}"
        for experts in (
            "score,attention",
            "score,semantic",
            "attention,semantic",
            "score,attention,semantic",
        )
    ),
]


@pytest.mark.parametrize(
    ("data", "rules", "values"),
    [
        (
            dataset_counts(),
            [],
            {"query_rank": 8, "profiles": True, "edge_budget": 0, "max_length": 4},
        ),
        (dataset_counts(relations=100), ["few_triples_per_relation"], {"query_rank": 0}),
        (dataset_counts(entities=900), ["small_and_dense"], {"profiles": False}),
        (dataset_counts(entities=10**6), [], {"edge_budget": 0}),  # it has no hubs
        (dataset_counts(500, entities=10**6), ["large"], {"light_profiles": True, "max_length": 3}),
        (
            dataset_counts(500, train=10**7, relations=500),
            ["large", "large_with_many_relations"],
            {"query_rank": 0, "subgraphs": False},
        ),
        (dataset_counts(hops={"5": 0.03, "more": 0.1}), [], {"max_length": 6}),
        (dataset_counts(hops={"2": 0.9, "5": 0.02}), [], {"max_length": 4}),
        (dataset_counts(train=1000, relations=1), [], {"batch_size": 20, "muon": 0, "epochs": 9.5}),
    ],
)
def test_each_rule(data, rules, values):
    config = MokgrConfig.of(preset({"start": "scratch"}, data, "cpu"))
    assert [rule.__name__ for rule in RULES if rule(data)] == rules
    assert {name: getattr(config, name) for name in values} == values


def test_a_benchmark_sets_only_sizes_and_schedules():
    tables = [x for devices in TABLES["benchmark"].values() for x in devices.values()]
    sizes = {"width", "max_length", "top_lengths", "budget", "query_rank"}
    assert set().union(*tables) <= sizes | {"epochs", "batch_size", "lr", "muon"}


def test_every_ablation_of_table_2_and_figure_5_changes_the_model(cli, kin):
    runs = [cli(f"{TRAIN} --preset paper {switch} --data", kin) for switch in ["", *ABLATIONS]]
    assert len(set(map(weights_of, runs))) == len(runs)


def test_the_history_follows_the_experts(cli, kin):
    last = pl.read_ipc(Path(cli(f"{TRAIN} --data", kin)["path"]) / "history.arrow")[-1]
    for gate in ("length", "pruner"):
        assert sum(last.select(f"^{gate}_.*$").row(0)) == pytest.approx(1)


def test_the_stop_threshold_is_never_worse_on_validation_than_not_stopping(cli, kin):
    tuned = cli(f"{TRAIN} --preset paper --data", kin)
    assert cli("eval --data kin --model mokgr --split valid --no-filter-test")[
        "mrr"
    ] == pytest.approx(tuned["valid_mrr"])
    assert (
        tuned["valid_mrr"]
        >= cli(f"{TRAIN} --preset paper --stop-threshold 1e30 --data kin")["valid_mrr"]
    )


def test_the_paper_preset_has_the_reference_settings():
    config = MokgrConfig.of(preset({"preset": "paper"}, {"benchmark": "family"}, "cpu"))
    assert (config.update, config.message, config.profiles) == ("gru", "additive", False)
    assert (config.width, config.dropout, config.batch_size, config.lr) == (48, 0.29, 20, 0.0036)
    assert (config.lengths, config.top_lengths, config.budget_peak) == (range(2, 9), 4, 2000)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_preset_is_a_valid_config(device):
    for benchmark in {*TABLES["paper"]["benchmark"], *TABLES["benchmark"], None}:
        for given in ({}, {"start": "scratch"}, {"preset": "paper"}):
            values = preset(given, dataset_counts(benchmark=benchmark), device)
            assert MokgrConfig.of(values).epochs > 0


@pytest.mark.parametrize("depth", [2, 5, 12])
def test_a_given_depth_suits_every_devices_preset(depth):
    configs = resolve(stage, {"max_length": depth}, dataset_counts(benchmark="wn18rr"))
    assert [config.lengths[-1] for config in configs.values()] == [depth, depth]
