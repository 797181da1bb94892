"""Whole stages on real GPUs. The kernels' own GPU tests are beside their specification's."""

import pytest
import torch

GPUS = torch.cuda.device_count() if torch.cuda.is_available() else 0
STAGES = ["train-mokgr", "train-mokgr --start scratch"]
STAGES += ["train-mokgr --preset paper", "train-mokgr --subgraphs"]
STAGES += ["pretrain-gnn", "pretrain-gnn --preset paper", "pretrain-rl", "train-lrgcn"]


@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("stage", STAGES)
def test_trained_on_gpus_and_opened_on_a_cpu(cli, kin, stage, gpus):
    if gpus > GPUS:
        pytest.skip(f"needs {gpus} GPU{'s' * (gpus > 1)}")
    trained = cli(f"{stage} --epochs 2 --name m --gpus {gpus} --data", kin)
    assert (trained["device"], trained["backend"]) == ("cuda", "triton")
    for count in (gpus, 0):
        ranked = cli("eval --data kin --model m --split valid --gpus", count)
        assert ranked["mrr"] == pytest.approx(trained["valid_mrr"], abs=0.03)
    explain = [] if "gnn" in stage else ["--explain"]
    assert cli("predict --data kin --model m --head man-1 --relation uncle_of", *explain)["answers"]


@pytest.mark.skipif(not GPUS, reason="needs a GPU")
def test_the_pretrained_model_and_pretraining(cli, kin):
    on_gpu, on_cpu = (cli(f"eval --model pretrained --gpus {n} --data", kin) for n in (1, 0))
    assert on_gpu["mrr"] == pytest.approx(on_cpu["mrr"], abs=0.03)
    ask = "predict --data kin --head man-1 --relation father_of --include-known --explain"
    assert cli(ask)["answers"][0]["paths"]
    assert cli("pretrain-mokgr --data kin --generated 1 --epochs 0.01")["backend"] == "triton"
