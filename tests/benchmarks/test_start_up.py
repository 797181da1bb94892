"""Whole commands that must feel instant."""

import subprocess
import sys

from support import QUICK


def test_help(benchmark):
    line = [sys.executable, "-m", "kgrctl", "--help"]
    assert b"train-mokgr" in benchmark.pedantic(subprocess.check_output, [line], rounds=10)


def test_cache_hit(benchmark, cli, mirror):
    command = f"train-mokgr --data wn18rr {QUICK} --epochs 0"
    cli(command)
    out, _ = benchmark.pedantic(lambda: cli.spawn(command).communicate(), rounds=10)
    assert "(cached)" in out
