"""What a stage is, and how stages are found."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from ..errors import UserError, suggest
from .options import Config

if TYPE_CHECKING:
    from ..runtime import Runtime
    from ..store import Artifact

C = TypeVar("C", bound=Config)
Values = dict[str, Any]


@dataclass(frozen=True)
class Input:
    """An artifact that a stage reads besides its dataset. The flag `--<role>` names it.

    If an option has the same name, the flag also takes that option's choices, and sets it to those.
    """

    role: str
    help: str
    kind: str = "model"
    # The stage that makes it when none is named or found. Without one, the flag is required.
    made_by: str | None = None
    only_maker: bool = False  # no other stage's artifact will do
    portable: bool = False  # a model from another dataset will do, if it can score this one
    earlier: bool = False  # so will one whose name belongs to an earlier version of this dataset
    # The flag may be repeated. The job then gets the roles "model", "model.2" and so on.
    many: bool = False
    optional: bool = False
    needed: Callable[[Any], bool] = lambda config: True
    switch: str | None = None  # an option that naming this input turns on
    # The share of this stage's time budget that making it may use.
    time_share: float = 0.0


# For a training stage that has the switch `text`.
TEXT = Input(
    "vectors",
    "A result of embed-text. [default with --text: text, made if missing]",
    kind="text",
    made_by="embed-text",
    needed=lambda config: config.text,
    switch="text",
)


@dataclass(frozen=True)
class Source:
    """Where a dataset comes from, as the stage that imports it sees its SOURCE arguments."""

    name: str  # the dataset's default name
    fingerprint: Any  # JSON that changes whenever the content does
    options: Values = field(default_factory=dict)  # implied by the argument
    benchmark: str | None = None  # the registered dataset that it derives from
    paths: tuple[Path, ...] = ()

    @property
    def origin(self) -> str:
        """The paths as one text, by which a workspace knows them again."""
        return os.pathsep.join(map(str, self.paths))


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A typed config, named inputs and a function from a `Job` to its results.

    Functions that need heavy libraries are given as "module:function" and imported on use.
    """

    name: str
    help: str
    version: int  # raise it whenever the same request would give another result
    config: type[Config]
    run: str
    kind: str  # "dataset", "model", or the stage's own word
    # Filled from the config and the inputs' names, as by `str.format`. A switch gives ".its_name",
    # or nothing.
    default_name: str = ""
    inputs: tuple[Input, ...] = ()
    # Defaults for (the user's options, the dataset's results, "cpu" or "cuda"). Once the inputs
    # that the user named are found, those results also hold them by role, as "inputs".
    preset: Callable[[Values, Mapping[str, Any], str], Values] = lambda given, data, device: {}
    # For models: (artifact, Dataset, Runtime) -> Scorer.
    scorer: str | None = None
    # For models, the graphs they can score: their training graph alone, any with the same
    # entities and relations, any whose relations they know by name, or any at all.
    graphs: Literal["own", "same entities", "same relations", "any"] = "own"
    # For models: the names and types of the notes that their explanations' paths may carry.
    path_notes: Mapping[str, Any] = field(default_factory=dict)
    # Given several inputs, the stage is run on each as its first input, and this on the results.
    summary: Stage | None = None
    search: tuple[str, ...] = ()  # what `sweep` varies by default, as its --vary flags
    # For a model that needs no training: it is made when its default name is asked for, and it
    # answers for a dataset that has no other.
    automatic: bool = False
    several_datasets: bool = False  # --data may be repeated; the result belongs to the first
    parallel: bool = False  # `run` may be called on every rank of a process group
    # If false, the result depends on the graph alone, and new labels or types do not rerun it.
    # A function decides that from the config. An input may say in its results that it reads them.
    reads_attributes: bool | Callable[[Any], bool] = True
    # The user's files that a config names. The stage runs again if their content changes.
    files: Callable[[Any], Sequence[Path]] | None = None
    # If false, an edited --data file is read, but the dataset's name stays where it was.
    updates_data: bool = True
    # For the stage that makes datasets: (SOURCE..., the user's options, --name) -> Source.
    locate: Callable[[Sequence[str], Values, str | None], Source] | None = None

    def input(self, role: str) -> Input:
        return next(each for each in self.inputs if each.role == role.partition(".")[0])


@dataclass(frozen=True)
class Job(Generic[C]):
    """One run of a stage. It writes its files into `out` and returns JSON results."""

    config: C
    inputs: dict[str, Artifact]  # by role; the dataset is "data"
    out: Path
    checkpoint: Path  # outlives an interrupted run, and is removed after a finished one
    runtime: Runtime  # None unless the config is a `DeviceConfig`
    source: Source | None = None
    # Told the share of training done and the MRR, after each validation. It may raise to stop.
    watch: Callable[[float, float], None] = lambda fraction, mrr: None
    started: float | None = None  # the `clock` from which its --max-minutes count

    def all(self, role: str) -> list[Artifact]:
        """The artifacts of an input that may be repeated."""
        return [found for name, found in self.inputs.items() if name.partition(".")[0] == role]


class Abandoned(Exception):
    """Raised by `Job.watch` to end a run that is not to be resumed."""


class Salvaged(UserError):
    """A stage failed, but left a usable earlier state in `Job.out`."""

    def __init__(self, message: str, results: Values) -> None:
        super().__init__(message)
        self.results = results


@cache
def _entries(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def registered(group: str, name: str) -> EntryPoint:
    """An entry point, not yet imported."""
    if name not in (known := _entries(group)):
        kind = group.removeprefix("kgrctl.").removesuffix("s")
        raise UserError(f"No {kind} is called {name!r}. {suggest(name, known)}")
    return known[name]


def plugin(group: str, name: str) -> Any:
    entry = registered(group, name)
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        raise UserError(f"The plug-in {name!r} ({entry.value}) failed to load: {error!r}") from None


def find_stage(name: str) -> Stage:
    if not isinstance(found := plugin("kgrctl.stages", name), Stage):
        raise UserError(f"The plug-in {name!r} is a {type(found).__name__}, not a Stage.")
    return found


def graphs_of(model: Artifact) -> str:
    """`Stage.graphs` for one model, which its own results may narrow."""
    return model.results.get("graphs") or find_stage(model.stage).graphs


def is_portable(model: Artifact) -> bool:
    """Whether it can score entities that it has never seen."""
    return graphs_of(model) in ("same relations", "any")


def automatic_stages() -> dict[str, Stage]:
    """By the name of their model."""
    return {stage.default_name: stage for stage in working_stages() if stage.automatic}


def names(group: str) -> list[str]:
    return list(_entries(group))


def working_stages() -> list[Stage]:
    found = []
    for name in names("kgrctl.stages"):
        with suppress(UserError):
            found.append(find_stage(name))
    return found


def call(target: str, *args: Any) -> Any:
    """Import "module:function" and call it."""
    return resolve_name(target)(*args)
