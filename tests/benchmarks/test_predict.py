"""Latency and throughput of answering on WN18RR, and the faithfulness of explanations."""

import json
import random
import subprocess
import sys
from dataclasses import replace
from itertools import cycle

import polars as pl
import pytest
import torch
from support import SHARED, Cli

import kgrctl
from kgrctl.pipeline.progress import clock
from kgrctl.runtime import Runtime
from kgrctl.scoring import load_scorer


@pytest.fixture(scope="module")
def wn18rr(tmp_path_factory):
    if not SHARED.is_dir():
        pytest.skip("needs the benchmark graphs in ../shared/data")
    cli = Cli(tmp_path_factory.mktemp("predict"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KGRCTL_MIRROR", str(SHARED / "mirror"))
        cli("train-mokgr --data wn18rr --epochs 0.06 --validations 1 --gpus 0")
    return cli


def opened(cli, name="mokgr", data="wn18rr"):
    model = kgrctl.load(data, name, graph="train", workspace=cli.workspace, gpus=0)
    return model, model.dataset.named(model.dataset.test)


def test_one_explained_query(benchmark, wn18rr):
    model, facts = opened(wn18rr)
    queries = cycle(facts.sample(200, seed=0).rows())

    def ask():
        head, relation, _ = next(queries)
        return model.predict(head=head, relation=relation, explain=True)

    assert len(benchmark.pedantic(ask, rounds=200, warmup_rounds=3)) == 10


def test_cold_start(benchmark, wn18rr):
    command = "predict --data wn18rr --head 02084071 --relation _hypernym --explain --gpus 0"
    out, _ = benchmark.pedantic(
        lambda: wn18rr.spawn(command).communicate(), rounds=3, warmup_rounds=1
    )
    assert "probability" in out


def test_a_file_of_queries(benchmark, record, wn18rr):
    model, facts = opened(wn18rr)
    ends = (facts.drop(end).unique() for end in ("head", "tail"))
    queries, start = pl.concat(ends, how="diagonal"), clock()
    assert len(benchmark.pedantic(model.predict_many, [queries], rounds=1)) == 10 * len(queries)
    rate = len(queries) / (clock() - start)
    record(
        rates={
            "predict": rate,
            "eval": wn18rr("eval --data wn18rr --model mokgr --gpus 0")["queries_per_s"],
        }
    )


def faithfulness(model, queries=100):
    """The top answer's mean fall in reciprocal rank when its paths' facts are removed, and when as
    many other facts are that touch the paths' entities."""
    dataset, draw, falls = model.dataset, random.Random(0), []
    runtime, stored = Runtime.choose(0), list(map(tuple, dataset.train.tolist()))
    row = {fact: i for i, fact in enumerate(stored)}
    for subject, relation, _ in draw.sample(dataset.directed(dataset.test).tolist(), queries):
        query = torch.tensor([subject]), torch.tensor([relation])
        answer = int(model.engine.best(*query, top=1).entity)
        trails = model.engine.scorer.explain(subject, relation, [answer], 3).trails[0]
        steps = {step for trail in trails for step in trail.steps}
        used = {
            row.get(step, row.get((step[2], step[1] - dataset.relations, step[0])))
            for step in steps
        }
        ends = torch.tensor([entity for step in steps for entity in step[::2]])
        nearby = set(torch.isin(dataset.train[:, ::2], ends).any(1).nonzero()[:, 0].tolist()) - used
        if not used or len(nearby) < len(used):
            continue
        for removed in (used, draw.sample(sorted(nearby), len(used))):
            kept = torch.ones(len(stored), dtype=torch.bool).index_fill(
                0, torch.tensor([*removed]), False
            )
            cut = replace(dataset, train=dataset.train[kept], edited=True)
            scores = load_scorer(model.artifact, cut, runtime)(*query)
            scores[dataset.train_answers.lookup(*query)] = -torch.inf
            falls.append(1 - 1 / float((scores >= scores[0, answer]).sum()))
    own, other = torch.tensor(falls).view(-1, 2).mean(0).tolist()
    return {"queries": len(falls) // 2, "fall without the paths": own, "fall without others": other}


@pytest.mark.parametrize(
    ("stage", "options"),
    [("train-mokgr", "--epochs 0.4"), ("pretrain-rl", "--no-shaping --epochs 1")],
)
def test_faithfulness(benchmark, record, cli, mirror, stage, options):
    trained = cli(f"{stage} {options} --data wd-singer --validations 1 --gpus 0")
    figures = benchmark.pedantic(
        faithfulness, [opened(cli, trained["name"], "wd-singer")[0]], rounds=1
    )
    record(**{stage: figures})
    assert figures["fall without the paths"] > 3 * figures["fall without others"]


@pytest.mark.parametrize("data", ["wn18rr", "codex-s", SHARED / "folders" / "hetionet-treats"])
def test_likelihoods_hold(benchmark, record, cli, mirror, data):
    """For each tenth of what --missing lists: the stated likelihood less the share held out."""
    name = cli("prep", data)["name"]
    cli("train-mokgr --data", name)
    model = opened(cli, data=name)[0]
    held_out = model.dataset.named(torch.cat([model.dataset.valid, model.dataset.test]))
    listed = benchmark.pedantic(model.missing, kwargs={"top": 3000}, rounds=1)
    marked = held_out.with_columns(true=1.0)
    listed = listed.join(marked, on=held_out.columns, how="left", maintain_order="left")
    gaps = (listed["likelihood"] - listed["true"].fill_null(0)).to_numpy().reshape(10, -1).mean(1)
    record(**{name: {f"tenth {i}": gap for i, gap in enumerate(gaps, 1)}})
    assert abs(gaps).max() <= 0.07


@pytest.mark.parametrize("others", [0, 1, 3])
def test_training_beside_busy_programs(benchmark, record, cli, mirror, others):
    def rate(environment):
        command = "train-mokgr --data wn18rr --gpus 0 --max-minutes 0.25 --force --json"
        out, _ = cli.spawn(command, env=environment).communicate()
        return json.loads(out)["train_queries_per_s"]

    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(others)]
    try:
        default = benchmark.pedantic(rate, [{}], rounds=1)
        record(trained={"default": default, "one thread": rate({"OMP_NUM_THREADS": "1"})})
    finally:
        for process in busy:
            process.kill()
