"""Benchmarks run each system in a process of its own, and report ratios from this one run.

KGRCTL_PEERS names a folder of the peers' checkouts; without it, only our side is timed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("peers")
ROWS = []


def measure(script, *arguments):
    line = [sys.executable, SCRIPTS / script, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture
def record(benchmark, request):
    """Add figures to the benchmark's JSON and to the closing summary."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        ROWS.append((request.node.name, figures))

    return add


@pytest.fixture
def race(benchmark, record, mirror):
    """Time a stage, then each peer that is present, given as (checkout, script, *arguments)."""

    def run(stage, data, steps, options, *peers):
        arguments = "ours.py", stage, data, steps, json.dumps(options)
        ours = benchmark.pedantic(measure, arguments, rounds=1)
        assert min(ours.values()) > 0
        record(kgrctl=ours)
        for name, script, *more in peers:
            checkout = Path(os.environ.get("KGRCTL_PEERS", "/nonexistent")) / name
            if checkout.is_dir():
                theirs = measure(script, checkout, *more)
                ratios = {
                    f"{key} ratio": ours[key] / theirs[key] for key in ("trained", "evaluated")
                }
                record(**{name: theirs | ratios})

    return run


def pytest_terminal_summary(terminalreporter):
    for test, figures in ROWS:
        for system, values in figures.items():
            text = ", ".join(f"{key} {value:.4g}" for key, value in values.items())
            terminalreporter.write_line(f"{test}  {system}: {text}")
