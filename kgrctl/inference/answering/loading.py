"""Find the model that a user means, and open it."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from ...errors import UserError
from ...pipeline.options import DeviceConfig
from ...pipeline.references import Data, Unprepared, check_exists, find_dataset, find_input, missing
from ...pipeline.runner import Runner
from ...pipeline.stage import Input, graphs_of
from ...runtime import Runtime
from ...store import Artifact, Workspace
from .model import Model

MODEL = Input("model", "", portable=True)


def load(
    data: str | Path,
    model: str | None = None,
    *,
    graph: Literal["all", "train"] = "all",
    workspace: str | Path | Workspace | None = None,
    gpus: int | None = None,
    backend: str | None = None,
) -> Model:
    """Open a trained model on a dataset. With one model trained, `model` may be left out.

    With `graph="all"`, held-out triples are known facts like any other. With "train", the model
    sees and orders exactly what `eval` does.
    """
    if graph not in ("all", "train"):
        raise UserError(f"--graph must be all or train, not {graph!r}.")
    DeviceConfig.checked({"gpus": gpus, "backend": backend})
    runtime = Runtime.choose(gpus, backend)
    store = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    found = prepared(store, str(data), [model] if model else [])
    model = model or _only_model(store, found)
    artifact = find_input(store, MODEL, model, found, stale_too=True)
    return Model(artifact, found, graph, runtime, model)


def prepared(workspace: Workspace, data: str, models: list[str]) -> Data:
    """The dataset. It is not prepared if there is no model to apply to it."""
    source = find_dataset(workspace, data)
    if isinstance(source, Unprepared):
        for model in models:
            check_exists(workspace, MODEL, model, source.name)
        if not models and source.name not in workspace.names().datasets:
            raise missing(MODEL, "mokgr", source.name, [])
    return Runner(workspace).dataset(source, update=False)


def models_of(workspace: Workspace, named: dict[str, str]) -> dict[str, Artifact]:
    opened = {name: workspace.open(found) for name, found in named.items()}
    return {name: artifact for name, artifact in opened.items() if artifact.kind == "model"}


def _only_model(workspace: Workspace, data: Data) -> str:
    """The dataset's one model; or, if it was edited since, its last one that can follow it."""
    names = workspace.names()
    earlier = [names.artifacts.get(old or "", {}) for old in names.datasets.get(data.name, [])]
    for age, named in enumerate([workspace.named(data.name, data.artifact), *reversed(earlier)]):
        models = models_of(workspace, named)
        portable = [name for name in models if graphs_of(models[name]) == "same relations"]
        if age and portable:
            return max(portable, key=lambda name: models[name].manifest["created"])
        # A model that another was made from is a part of that one.
        parts = {used for artifact in models.values() for used in artifact.inputs.values()}
        whole = {artifact.id: name for name, artifact in models.items() if artifact.id not in parts}
        if len(whole) > 1:
            raise UserError(
                f"{data.name} has several models: {', '.join(whole.values())}. Give --model."
            )
        if whole:
            return next(iter(whole.values()))
    raise missing(MODEL, "mokgr", data.name, [])
