"""Nothing that is fitted or chosen depends on the test triples."""

from pathlib import Path

import polars as pl
import pytest
from support import QUICK, Cli, named_splits, write_splits

from kgrctl.stage import working_stages

COMMANDS = {
    "ppr": "--gpus 0",
    "train-mokgr": f"{QUICK} --epochs 2 --binary-gate",
    "train-mokgr --name tuned": "--gpus 0 --epochs 0.3",
    "embed-text": "--gpus 0",
    "train-mokgr --text --name with-text": "--gpus 0 --epochs 0.1",
    "pretrain-mokgr": "--gpus 0 --width 16 --max-length 2 --epochs 0.001 --generated 1",
    "fit-pretrained": "--gpus 0",
    "pretrain-gnn": "--gpus 0 --epochs 2",
    "pretrain-rl": "--gpus 0 --epochs 1",
    "train-lrgcn": "--gpus 0 --epochs 1",
    "blend": "--gpus 0 --model mokgr,lrgcn,rl",
}
TIMINGS = ("seconds", "train_queries_per_s")


def stored(result):
    """Every file and result of an artifact, but for timings and ids."""
    files = {path.name: path for path in Path(result["path"]).iterdir()}
    found = {name: path.read_bytes() for name, path in files.items() if name != "manifest.json"}
    if "history.arrow" in files:
        found["history.arrow"] = pl.read_ipc(files["history.arrow"]).drop("seconds").rows()
    results = {k: v for k, v in result.items() if k not in (*TIMINGS, "id", "path", "upstream")}
    return found, results | {"weights": list(results.get("weights", {}).values())}


def test_every_stage_that_fits_something_is_covered():
    ours = {stage.name for stage in working_stages() if stage.run.startswith("kgrctl_stages")}
    assert ours - {"prep", "eval"} == {command.split()[0] for command in COMMANDS}


@pytest.mark.usefixtures("word_counts")
@pytest.mark.parametrize("change", ["emptied", "replaced"])
def test_other_test_triples_change_no_stored_file(cli, kin, tmp_path, change):
    splits = {k: sorted(v) for k, v in named_splits(cli("prep --holdout 0.2", kin)).items()}
    # Rivals of the validation answers, which a filter that knew them would remove.
    entities = sorted({head for head, _, _ in splits["train"]})
    rivals = {(h, r, t) for h, r, _ in splits["valid"] for t in entities[::2]}
    other = sorted(rivals - {*splits["train"], *splits["valid"]}) if change == "replaced" else []
    found = []
    for name, test in (("a", splits["test"]), ("b", other)):
        own = Cli(tmp_path / name / "workspace")
        folder = write_splits(tmp_path / name / "kg", **splits | {"test": test})
        assert own("prep --holdout 0", folder)["test"] == len(test)
        made = [stored(own(f"{stage} --data kg {flags}")) for stage, flags in COMMANDS.items()]
        swept = own("sweep pretrain-gnn --data kg --gpus 0 --trials 2 --set epochs=1")
        listed = own("predict --data kg --model mokgr --graph train --missing")["answers"]
        found.append([*made, swept["trials"], Path(swept["config"]).read_text(), listed])
    for first, second in zip(*found, strict=True):
        assert first == second
