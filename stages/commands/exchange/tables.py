"""A model's embeddings and rules as tables, and its history as TensorBoard events."""

from __future__ import annotations

from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from kgrctl import Artifact, UserError, Workspace
from kgrctl.io.writing import TABLES, check_new, write_table
from kgrctl.store.artifact import HISTORY
from kgrctl.store.workspace import replace_file


def write_embeddings(workspace: Workspace, model: Artifact, path: Path) -> str:
    from kgrctl.dataset import Dataset
    from kgrctl.runtime import Runtime
    from kgrctl.scoring import Embedder, load_own_scorer

    check_new(path, TABLES)
    runtime = Runtime.choose(0)
    dataset = Dataset.load(workspace.dataset_of(model), runtime.device)
    if not isinstance(scorer := load_own_scorer(model, dataset, runtime), Embedder):
        raise UserError(f"A model from {model.stage} has no embeddings of its own.")
    entities, relations = scorer.embeddings()
    names = dataset.entity_names, dataset.relation_names, dataset.relation_names
    vectors = entities, *relations[: 2 * dataset.relations].chunk(2)
    table = pl.concat(
        named.select(
            pl.lit(kind).alias("kind"),
            "name",
            "label",
            pl.Series("vector", found.detach().float().numpy()).cast(pl.List(pl.Float32)),
        )
        for kind, named, found in zip(
            ("entity", "relation", "inverse"), names, vectors, strict=True
        )
        if found is not None
    )
    return _write(table, path, "vectors")


def write_rules(_: Workspace, model: Artifact, path: Path) -> str:
    check_new(path, TABLES)
    return _write(_read(model, "rules.arrow", "rules"), path, "rules")


def write_tensorboard(_: Workspace, model: Artifact, path: Path) -> str:
    """Each model is a run of its own within the folder."""
    history = _read(model, HISTORY, "training history")
    if not find_spec("tensorboard"):
        raise UserError("This needs TensorBoard: pip install tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    run = path.resolve() / f"{model.stage}-{model.id}"
    path.mkdir(parents=True, exist_ok=True)
    check_new(run)
    ended = datetime.fromisoformat(model.manifest["created"]).timestamp()
    with SummaryWriter(str(run)) as writer:
        for row in history.iter_rows(named=True):
            step, when = row.pop("step"), ended - history["seconds"][-1] + row.pop("seconds")
            for name, value in row.items():
                writer.add_scalar(name, value, step, when)
    return f"{len(history)} validations"


def _read(model: Artifact, name: str, what: str) -> pl.DataFrame:
    if name not in model.manifest["files"]:
        raise UserError(f"A model from {model.stage} has no {what}.")
    return pl.read_ipc(model.path / name)


def _write(table: pl.DataFrame, path: Path, what: str) -> str:
    replace_file(path, lambda partial: write_table(table, partial, path.suffix.lower()))
    return f"{len(table):,} {what}"
