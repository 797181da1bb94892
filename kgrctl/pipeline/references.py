"""Turn what follows `--data` or `--model` into artifacts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from os import pathsep
from pathlib import Path

from ..errors import UnknownSource, UserError, suggest
from ..store import Artifact, Workspace, digest
from ..store.migrations import is_earlier_reading
from .request import ingredients, resolve
from .stage import (
    Input,
    Source,
    Stage,
    Values,
    automatic_stages,
    find_stage,
    is_portable,
    working_stages,
)


@dataclass(frozen=True)
class Data:
    """A prepared dataset, and the name it was asked for under."""

    name: str
    artifact: Artifact


@dataclass(frozen=True)
class Unprepared:
    """A source, with the name and options of its last `prep`. It may be cached."""

    name: str
    stage: Stage
    source: Source
    options: Values


def find_dataset(workspace: Workspace, text: str) -> Data | Unprepared:
    names = workspace.names()
    prepared = text if workspace.has(text) else names.dataset(text)
    # A folder that gave its name to a dataset is read as the path, so that edits are noticed.
    if prepared and not (
        names.origins.get(text) == str(path := Path(text).resolve()) and path.exists()
    ):
        return Data(text, _checked(workspace.open(prepared), "dataset", text))
    importer = find_stage("prep")
    assert importer.locate
    try:
        source = importer.locate([text], {}, None)
    except UnknownSource as error:
        known = [*filter(names.dataset, names.datasets), *error.known]
        raise UnknownSource(text, known) from None
    last = names.sources.get(source.origin)
    if not last or (prepared and last["name"] != text):
        if prepared:
            return Data(text, workspace.open(prepared).verified())
        request = ingredients(importer, resolve(importer, source.options, {}), {}, source)
        name = name_for(workspace, source, workspace.cached(digest(request)))
        return Unprepared(name, importer, source, {})
    options = importer.config.checked(last["options"])
    source = importer.locate([text], options, None) if options else source
    stored = names.dataset(last["name"])
    if stored and is_earlier_reading(workspace.open(stored).manifest, source.fingerprint):
        return Data(last["name"], workspace.open(stored).verified())
    return Unprepared(last["name"], importer, source, options)


def name_for(workspace: Workspace, source: Source, dataset: Artifact | None) -> str:
    """The source's default name or, if another path has that, the name with a number.

    A name passes to a new path only if the old one is gone, and the graph is the same.
    """
    names, (stem, at, share) = workspace.names(), source.name.partition("@")

    def fits(name: str) -> bool:
        owner, holder = names.origins.get(name), names.dataset(name)
        if not source.paths or name not in names.datasets or owner == source.origin:
            return True
        vacated = not owner or not Path(owner.partition(pathsep)[0]).exists()
        return bool(
            vacated and holder and dataset and workspace.open(holder).graph == dataset.graph
        )

    return next(filter(fits, (stem + f"-{n}" * (n > 1) + at + share for n in count(1))))


def check_exists(workspace: Workspace, wanted: Input, text: str, dataset: str) -> None:
    """Refuse a reference that no version of the dataset could satisfy."""
    names = workspace.names()
    if "/" in text or workspace.has(text):
        workspace.resolve(text)
    elif not (
        names.earlier(dataset, text) or (wanted.kind == "model" and text in automatic_stages())
    ):
        own = names.artifacts.get(names.dataset(dataset) or "", {})
        raise missing(wanted, text, dataset, of_kind(workspace, own, wanted.kind))


def of_kind(workspace: Workspace, named: dict[str, str], kind: str) -> dict[str, Artifact]:
    opened = {name: workspace.open(found) for name, found in named.items()}
    return {name: artifact for name, artifact in opened.items() if artifact.kind == kind}


def find_input(
    workspace: Workspace, wanted: Input, text: str, data: Data, *, stale_too: bool = False
) -> Artifact:
    """The artifact behind NAME, DATASET/NAME or an id. It must suit this dataset.

    With `stale_too`, a bare name may mean a portable model of the dataset's earlier version.
    """
    names = workspace.names()
    own = workspace.named(data.name, data.artifact)
    if explicit := "/" in text or workspace.has(text):
        found = workspace.resolve(text)
    elif not (found := own.get(text) or names.earlier(data.name, text) or ""):
        raise missing(wanted, text, data.name, of_kind(workspace, own, wanted.kind))
    artifact = _checked(workspace.open(found), wanted.kind, text)
    if wanted.only_maker and artifact.stage != wanted.made_by:
        raise UserError(
            f"--{wanted.role} needs a result of {wanted.made_by}, not of {artifact.stage}."
        )
    if artifact.made_from(data.artifact):
        return artifact
    origin = artifact.inputs["data"]
    called = names.borne_by(origin)
    portable = wanted.portable and is_portable(artifact)
    if portable and (explicit or stale_too or wanted.earlier):
        return artifact
    if data.name in called:
        raise UserError(
            f"{text!r} was made from an earlier version of {data.name} ({origin}), and "
            f"the data has changed since. Rerun: kgrctl {artifact.stage} --data {data.name}"
        )
    why = " It has entity embeddings, so it cannot score another graph." * wanted.portable
    other = called[0] if called else origin
    raise UserError(f"{text!r} was made from the dataset {other}, not from {data.name}.{why}")


def missing(wanted: Input, text: str, dataset: str, known: Iterable[str]) -> UserError:
    """The error for a name that the dataset lacks, with the command that would make it."""
    makers = {
        stage.default_name: stage.name for stage in working_stages() if stage.kind == wanted.kind
    }
    problem = f"{dataset} has no {wanted.kind} called {text!r}."
    if text in makers:
        return UserError(f"{problem} Make it with: kgrctl {makers[text]} --data {dataset}")
    commands = " or ".join(sorted(makers.values()))
    advice = f"To make it, run kgrctl {commands} with --data {dataset} --name {text}"
    return UserError(f"{problem} {suggest(text, known)} {advice}")


def _checked(artifact: Artifact, kind: str, text: str) -> Artifact:
    if artifact.kind != kind:
        raise UserError(f"{text!r} is not a {kind}: it was made by {artifact.stage}.")
    return artifact.verified()
