"""Benchmarks run each system in a process of its own, and report ratios from this one run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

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
