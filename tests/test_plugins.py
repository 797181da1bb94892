"""The example plug-in, installed for real, and plug-ins that are broken in several ways."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
from support import QUICK, ROOT


def run(cli, site, *command):
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    process = cli.spawn(*command, env={"PYTHONPATH": path})
    out, err = process.communicate()
    return process.returncode, out, err


def test_a_stage_a_pruner_and_a_backbone(cli, kin, tmp_path):
    source, site = shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin"), tmp_path / "site"
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")

    def result(*command):
        code, out, err = run(cli, site, *command, "--json")
        assert code == 0, err
        return json.loads(out)

    assert result("count-neighbours --gpus 0 --data", kin)["valid_mrr"] > 0.1
    tight = "--budget-start 2 --budget-peak 2 --budget-end 2 --pruners score,quiet"
    pruned = result(f"train-mokgr --data kin {QUICK} {tight}")
    assert pl.read_ipc(Path(pruned["path"]) / "history.arrow")["pruner_quiet"].min() > 0
    assert result("pretrain-gnn --data kin --gpus 0 --backbone distmult")["valid_mrr"] > 0.1
    assert len(result("blend --data kin --gpus 0 --model neighbours,mokgr,gnn")["weights"]) == 3
    assert "No backbone is called 'distmult'" in cli.fails("eval --data kin --model gnn")


BROKEN = {
    "raises": "raise ImportError('no such library')",
    "exits": "raise SystemExit(1)",
    "unsound": "def thing(:",
    "mistyped": "thing = 3",
    "unflagged": "def thing(workspace, table: list[list[int]]): ...",
}


def test_broken_plug_ins_are_named_and_stop_nothing_else(cli, kin, tmp_path):
    (about := tmp_path / "site/broken-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: broken\nVersion: 1\n")
    for name, text in BROKEN.items():
        (about.parent / f"{name}.py").write_text(text)
    entries = [f"{name} = {name}:thing\n" for name in BROKEN]
    groups = {"stages": entries[:4], "commands": entries[4:], "pruners": entries[:1]}
    text = "".join(f"[kgrctl.{group}]\n{''.join(lines)}" for group, lines in groups.items())
    (about / "entry_points.txt").write_text(text)
    for name in BROKEN:
        code, _, err = run(cli, about.parent, name, "--data", "x")
        assert (code, f"plug-in {name!r}" in err, "Traceback" in err) == (2, True, False), err
    assert run(cli, about.parent, "prep", kin)[0] == 0
    code, _, err = run(cli, about.parent, f"train-mokgr --data kin {QUICK} --pruners raises")
    assert (code, "no such library" in err) == (2, True)
