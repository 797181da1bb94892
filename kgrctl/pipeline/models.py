"""Find the models that a user means, for the commands that only use them."""

from __future__ import annotations

from typing import Any

from loguru import logger

from ..errors import UserError
from ..store import Artifact, Workspace
from .references import Data, Unprepared, check_exists, find_dataset, of_kind
from .runner import Runner
from .stage import Input, automatic_stages, is_portable

MODEL = Input("model", "", portable=True)


def prepared(workspace: Workspace, data: str, models: list[str]) -> Data:
    """The dataset. It is not prepared for a model that does not exist."""
    source = find_dataset(workspace, data)
    if isinstance(source, Unprepared):
        for model in models:
            check_exists(workspace, MODEL, model, source.name)
    return Runner(workspace).dataset(source, update=False)


def find_model(
    workspace: Workspace, text: str, data: Data, *, stale_too: bool = False, **devices: Any
) -> Artifact:
    """`devices` are `gpus` and `backend`, for a model that must be made first."""
    return Runner(workspace, **devices).find(MODEL, text, data, stale_too=stale_too)


def models_of(workspace: Workspace, data: Data) -> dict[str, Artifact]:
    """The dataset's named models."""
    return of_kind(workspace, workspace.named(data.name, data.artifact), "model")


def only_model(workspace: Workspace, data: Data) -> str:
    """The dataset's one trained model; or, if it was edited since, its last one that can follow
    it; or else the one that needs no training."""
    names, untrained = workspace.names(), {stage.name for stage in automatic_stages().values()}
    earlier = [names.artifacts.get(old or "", {}) for old in names.datasets.get(data.name, [])]
    for age, named in enumerate([workspace.named(data.name, data.artifact), *reversed(earlier)]):
        found = of_kind(workspace, named, "model").items()
        models = {name: model for name, model in found if model.stage not in untrained}
        portable = [name for name in models if is_portable(models[name])]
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
    return untrained_model(data)


def untrained_model(data: Data) -> str:
    if not (name := next(iter(automatic_stages()), None)):
        raise UserError(f"{data.name} has no model.")
    logger.info("{} has no trained model, so {} is used", data.name, name)
    return name
