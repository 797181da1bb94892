"""Benchmarks run each system in a process of its own, and report ratios from this one run."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
from support import ROOT

RELEASE = "761fde2"  # 0.2.0
SCRIPTS = Path(__file__).with_name("peers")
ROWS = []


@pytest.fixture
def measure(mirror):
    """Run a script of `peers`, and return the JSON that it prints last."""

    def run(script, *arguments, env=None):
        line = [sys.executable, SCRIPTS / script, *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, env=env)
        assert done.returncode == 0, done.stderr[-2000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run


@pytest.fixture
def record(benchmark, request):
    """Add figures to the benchmark's JSON and to the closing summary."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        ROWS.append((request.node.name, figures))

    return add


def pytest_terminal_summary(terminalreporter):
    for test, figures in ROWS:
        for system, values in figures.items():
            text = ", ".join(f"{key} {value:.4g}" for key, value in values.items())
            terminalreporter.write_line(f"{test}  {system}: {text}")


@pytest.fixture
def release(mirror, request):
    """The environment in which Python runs that release."""
    folder = request.config.cache.mkdir("release") / RELEASE  # its compiled kernels are kept
    if not folder.exists():
        unpack(folder)
    return os.environ | {"PYTHONPATH": str(folder), "KGRCTL_HOME": "release"}


def unpack(folder):
    packed = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if packed.returncode:
        pytest.skip(f"needs commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
        archive.extractall(folder, filter="data")
    (folder / "stages").rename(folder / "kgrctl_stages")
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *map(" = ".join, entries.items())]
    (about := folder / "kgrctl-0.2.0.dist-info").mkdir()
    (about / "entry_points.txt").write_text("\n".join(lines))
    (about / "METADATA").write_text("Name: kgrctl\nVersion: 0.2.0\n")
