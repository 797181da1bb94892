"""Find the models that a user means, for the commands that only use them."""

from __future__ import annotations

from ..errors import UserError
from ..store import Artifact, Workspace
from .references import Data, Unprepared, check_exists, find_dataset, find_input, of_kind
from .runner import Runner
from .stage import Input, graphs_of, working_stages

MODEL = Input("model", "", portable=True)


def prepared(workspace: Workspace, data: str, models: list[str]) -> Data:
    """The dataset. It is not prepared if there is no model to apply to it."""
    source = find_dataset(workspace, data)
    if isinstance(source, Unprepared):
        for model in models:
            check_exists(workspace, MODEL, model, source.name)
        if not models and source.name not in workspace.names().datasets:
            raise no_model(source.name)
    return Runner(workspace).dataset(source, update=False)


def find_model(workspace: Workspace, text: str, data: Data, *, stale_too: bool = False) -> Artifact:
    return find_input(workspace, MODEL, text, data, stale_too=stale_too)


def models_of(workspace: Workspace, data: Data) -> dict[str, Artifact]:
    """The dataset's named models."""
    return of_kind(workspace, workspace.named(data.name, data.artifact), "model")


def only_model(workspace: Workspace, data: Data) -> str:
    """The dataset's one model; or, if it was edited since, its last one that can follow it."""
    names = workspace.names()
    earlier = [names.artifacts.get(old or "", {}) for old in names.datasets.get(data.name, [])]
    for age, named in enumerate([workspace.named(data.name, data.artifact), *reversed(earlier)]):
        models = of_kind(workspace, named, "model")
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
    raise no_model(data.name)


def no_model(dataset: str) -> UserError:
    commands = (f"kgrctl {x.name} --data {dataset}" for x in working_stages() if x.suggested)
    return UserError(f"{dataset} has no model. Make one with: {' or '.join(commands)}")
