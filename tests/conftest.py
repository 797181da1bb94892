import os
import re
import shutil
import zlib

import pytest
import torch
from hypothesis import settings
from support import QUICK, SHARED, Cli, write_triples

from kgrctl_stages.commands.demo import family_tree

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # must precede the import of triton

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in ("KGRCTL_HOME", "KGRCTL_DATASETS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KGRCTL_MIRROR", str(tmp_path / "no-mirror"))  # never the network
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mirror(monkeypatch):
    if not (SHARED / "mirror").is_dir():
        pytest.skip("needs the benchmark graphs in ../shared/data")
    monkeypatch.setenv("KGRCTL_MIRROR", str(SHARED / "mirror"))


@pytest.fixture
def faults(monkeypatch):
    """Work in the folder of small files that broke release 0.2.0."""
    if not (folder := SHARED.with_name("faults")).is_dir():
        pytest.skip("needs the sample files in ../shared/faults")
    monkeypatch.chdir(folder)


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "workspace")


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cli, facts = Cli(folder / "workspace"), family_tree(couples=6, generations=3)
    cli("prep", write_triples(folder / "kin.tsv", facts))
    for seed, name in enumerate(["mokgr", "second"]):
        cli(f"train-mokgr --data kin {QUICK} --seed {seed} --name {name}")
    cli("train-lrgcn --data kin --gpus 0 --epochs 1")
    return cli.workspace


@pytest.fixture
def trained(_trained, cli):
    """A workspace whose dataset kin has the models mokgr, second, gnn, rl and lrgcn."""
    shutil.copytree(_trained, cli.workspace)
    return cli


@pytest.fixture
def kin(tmp_path):
    """A file with a small family tree."""
    return write_triples(tmp_path / "kin.tsv", family_tree(couples=4, generations=3))


@pytest.fixture
def word_counts(monkeypatch):
    """Put a bag of hashed words in place of the text encoder."""
    pytest.importorskip("usearch")

    def encode(texts):
        vectors = torch.zeros(len(texts), 256)
        for row, text in enumerate(texts):
            for word in re.findall(r"\w+", text):
                vectors[row, zlib.crc32(word.encode()) % 256] += 1
        return vectors

    for module in ("kgrctl_stages.text.embedding", "kgrctl.text.stored"):
        monkeypatch.setattr(f"{module}.encoder", lambda *_: encode)
    return encode
