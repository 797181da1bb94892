"""The wheel that pip builds from a git URL, in an environment of its own: just test-package"""

import json
import os
import subprocess
import venv
from importlib.metadata import version
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.package


@pytest.fixture(scope="module")
def kgrctl(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("environment"), with_pip=True)

    def run(program, *arguments):
        clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.check_output([folder / "bin" / program, *arguments], env=clean, text=True)

    torch = f"torch=={version('torch').partition('+')[0]}"
    run("pip", "install", "--quiet", "--no-compile", torch, f"git+{ROOT.as_uri()}")
    return lambda words: json.loads(run("kgrctl", *words.split(), "--json"))


def test_the_demo_and_its_report(kgrctl):
    assert kgrctl("demo")["mokgr"]["mrr"] > 0.9
    assert "Expert selection" in Path(kgrctl("report --data demo-family")["path"]).read_text()


def test_the_pretrained_model_answers_offline_in_an_empty_workspace(kgrctl, kin):
    assert kgrctl(f"predict --data {kin.name} --missing --explain")["answers"][0]["paths"]


def test_a_registered_dataset(kgrctl, mirror):
    kgrctl("sweep pretrain-gnn --data umls --trials 1 --set epochs=2 --output best.toml")
    assert kgrctl("pretrain-gnn --data umls --config best.toml")["cached"]
    assert kgrctl("eval --data umls --model gnn")["mrr"] > 0.75
