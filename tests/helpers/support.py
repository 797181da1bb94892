"""Helpers for tests."""

import csv
import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import polars as pl
import torch
from typer.testing import CliRunner

from kgrctl.cli import build
from kgrctl.dataset import Dataset
from kgrctl.store.arrays import read_arrays
from kgrctl.training import loop
from kgrctl_stages.mokgr.presets import TABLES

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared" / "data"
QUICK = "--width 16 --max-length 3 --epochs 0.5 --validations 2 --gpus 0"
PAPER_MODEL = {k: v for k, v in TABLES["paper"]["model"].items() if k != "budget"}
app = cache(build)


class Cli:
    """Runs `kgrctl` on one workspace. A command is a string of words, then more arguments."""

    def __init__(self, workspace):
        self.workspace = workspace

    def arguments(self, words, *more):
        return [*words.split(), *map(str, more), "--workspace", str(self.workspace)]

    def invoke(self, *command):
        return CliRunner().invoke(app(), self.arguments(*command), catch_exceptions=False)

    def text(self, *command):
        result = self.invoke(*command)
        assert result.exit_code == 0, result.output
        return result.stdout

    def __call__(self, *command):
        return json.loads(self.text(*command, "--json"))

    def fails(self, *command):
        """The message of a command that must exit with 2 and leave the workspace as it was."""
        before = self.contents()
        result = self.invoke(*command)
        assert result.exit_code == 2, result.output
        assert not result.stdout
        assert self.contents() == before
        return result.stderr

    def spawn(self, *command, env=None, **options):
        """Start a real process."""
        line = [sys.executable, "-m", "kgrctl", *self.arguments(*command)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(line, env=os.environ | (env or {}), **pipes, **options)

    def contents(self):
        paths = [self.workspace, *self.workspace.rglob("*")] if self.workspace.exists() else []
        return {path: path.is_file() and path.read_bytes() for path in paths}


def write_triples(path, triples):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in triples), encoding="utf-8")
    return path


def write_splits(folder, **splits):
    for split, triples in splits.items():
        write_triples(folder / f"{split}.txt", triples)
    return folder


def named_splits(result):
    """Each split of a prepared dataset, as a set of name triples."""
    path = Path(result["path"])
    entities, relations = (
        pl.read_ipc(path / f"{x}.arrow")["name"] for x in ("entities", "relations")
    )
    return {
        split: {(entities[h], relations[r], entities[t]) for h, r, t in rows.tolist()}
        for split, rows in read_arrays(path / "triples.h5").items()
    }


def dataset_of(train, valid=(), test=(), entities=None, relations=None):
    splits = [torch.as_tensor(rows, dtype=torch.int64).view(-1, 3) for rows in (train, valid, test)]
    every = torch.cat(splits)
    return Dataset(
        entities or int(every[:, ::2].max()) + 1, relations or int(every[:, 1].max()) + 1, *splits
    )


def random_dataset(entities=40, relations=3, sizes=(160, 30, 30), seed=0, device="cpu"):
    """Distinct triples drawn uniformly, so that nothing can be learnt."""
    generator = torch.Generator().manual_seed(seed)
    codes = torch.randperm(entities * relations * entities, generator=generator)[: sum(sizes)]
    triples = torch.stack(torch.unravel_index(codes, (entities, relations, entities)), 1)
    return dataset_of(*triples.to(device).split(sizes), entities, relations)


def weights_of(result, file="weights.h5"):
    return (Path(result["path"]) / file).read_bytes()


def as_folder(folder, dataset, **changes):
    splits = {split: getattr(dataset, split).tolist() for split in ("train", "valid", "test")}
    named = {
        k: [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in v] for k, v in (splits | changes).items()
    }
    return write_splits(folder, **named)


def graph_of(result):
    return set.union(*named_splits(result).values())


def table_of(result, name):
    """The rows of one of a dataset's Arrow tables; none if it is absent."""
    path = Path(result["path"]) / f"{name}.arrow"
    return pl.read_ipc(path).rows() if path.exists() else []


def save(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path.resolve()


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def dataset_counts(neighbour=10, hops=None, **changes):
    """The results of `prep` that presets read."""
    profile = {"degree": {"of_a_neighbour": neighbour}, "valid_hops": hops or {"3": 1}}
    return {"entities": 5000, "relations": 10, "train": 20_000, "profile": profile} | changes


# A child's peak memory starts at its parent's, so each command gets a small parent of its own.
PARENT = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "kgrctl", *sys.argv[1:]], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"""


def measured(cli, *command, env=None):
    """A whole command's result, wall time and peak memory."""
    line = [sys.executable, "-c", PARENT, *cli.arguments(*command, "--json")]
    result, _, cost = subprocess.check_output(line, text=True, env=env).strip().rpartition("\n")
    figures = zip(("seconds", "peak_gb"), map(float, cost.split()), strict=True)
    return json.loads(result), dict(figures)


@contextmanager
def interrupted_at(step):
    """Training saves a checkpoint and stops before that step, as on Ctrl-C."""
    usual = loop._Run.step

    def interrupted(run):
        if run.state.step == step:
            run.save()
            raise KeyboardInterrupt
        usual(run)

    with patch.object(loop._Run, "step", interrupted):
        yield
