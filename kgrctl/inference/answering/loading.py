"""Find the model that a user means, and open it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import polars as pl

from ...errors import UserError
from ...pipeline.models import find_model, only_model, prepared
from ...pipeline.options import DeviceConfig
from ...runtime import Runtime
from ...store import Workspace
from ...store.artifact import remembering_digests
from .model import Model
from .newcomers import Given


@remembering_digests()
def load(
    data: str | Path,
    model: str | None = None,
    *,
    graph: Literal["all", "train"] = "all",
    workspace: str | Path | Workspace | None = None,
    gpus: int | None = None,
    backend: str | None = None,
    facts: pl.DataFrame | None = None,
    descriptions: Mapping[str, str] | None = None,
) -> Model:
    """Open a model on a dataset: by default its one trained model, or else the pretrained one.

    With `graph="all"`, held-out triples are known facts like any other. With "train", the model
    sees and orders exactly what `eval` does. `facts` and `descriptions` are as for `Model.given`.
    """
    if graph not in ("all", "train"):
        raise UserError(f"--graph must be all or train, not {graph!r}.")
    DeviceConfig.checked({"gpus": gpus, "backend": backend})
    runtime = Runtime.choose(gpus, backend)
    store = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    found = prepared(store, str(data), [model] if model else [])
    model = model or only_model(store, found)
    artifact = find_model(store, model, found, stale_too=True, gpus=gpus, backend=backend)
    given = Given(facts, descriptions) if facts is not None or descriptions else None
    return Model(artifact, found, graph, runtime, model, given)
