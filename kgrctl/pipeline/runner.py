"""Run a stage: resolve its options and inputs, reuse what is cached, and build the rest."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from loguru import logger

from ..errors import UserError, within_memory
from ..store import Artifact, Workspace, digest
from ..store.artifact import remembering_digests
from ..store.names import Names, check_name
from . import machine
from .options import Config, DeviceConfig, options
from .progress import clock
from .references import Data, Unprepared, check_exists, find_dataset, find_input, name_for
from .request import (
    Configs,
    ingredients,
    record,
    resolve,
    sort_arguments,
    torchrun_processes,
    usable,
)
from .stage import (
    Abandoned,
    Input,
    Job,
    Salvaged,
    Source,
    Stage,
    Values,
    automatic_stages,
    call,
    find_stage,
)

INHERITED = ("seed", "gpus", "backend", "preset")


@dataclass(frozen=True)
class Result:
    name: str
    artifact: Artifact
    cached: bool
    upstream: dict[str, Any] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        """What `--json` prints."""
        where = {"name": self.name, "id": self.artifact.id, "path": str(self.artifact.path)}
        upstream = {"upstream": self.upstream} if self.upstream else {}
        return {**where, "cached": self.cached, **self.artifact.results, **upstream}

    def __getitem__(self, key: str) -> Any:
        return self.json()[key]


@remembering_digests()
def run(
    stage: str,
    /,
    *,
    workspace: str | Path | Workspace | None = None,
    name: str | None = None,
    force: bool = False,
    config: str | Path | None = None,
    **arguments: Any,
) -> Result:
    """Run a stage as its command would. Arguments are its flags, spelled with underscores.

    >>> run("prep", source="wn18rr")["train"]  # doctest: +SKIP
    """
    found = find_stage(stage)
    references, given = sort_arguments(found, arguments, config)
    if name is not None:
        check_name(name)
    runner = Runner(workspace if isinstance(workspace, Workspace) else Workspace(workspace))

    def work() -> Result:
        if found.locate:
            source = found.locate(list(references.values()), given, name)
            return runner.prepare(found, source, given, name, force)
        return runner.start(found, references, given, name, force)

    return _under_torchrun(work) if torchrun_processes() > 1 else work()


def _under_torchrun(work: Callable[[], Result]) -> Result:
    """Rank 0 does the work and hands out its parallel jobs. All ranks return its result."""
    from ..training import launch

    launch.join()
    if os.environ["RANK"] == "0":
        result = work()
        launch.announce([result.name, str(result.artifact.path), result.cached, result.upstream])
        return result
    name, path, cached, upstream = launch.follow()
    return Result(name, Artifact.open(Path(path)), cached, upstream)


class Runner:
    """One command's work. Whatever can be checked is checked before anything is written."""

    def __init__(self, workspace: Workspace, **devices: Any) -> None:
        self.workspace = workspace
        self._begin(devices)

    def _begin(self, given: Values) -> None:
        """The limits on time and memory count from here, so they cover the inputs too."""
        self.devices = {key: given.get(key) for key in ("gpus", "backend")}
        self.since, self.ceiling = clock(), machine.ceiling(given.get("max_memory"))

    def start(
        self, stage: Stage, references: dict[str, str], given: Values, name: str | None, force: bool
    ) -> Result:
        self._begin(given)
        roles = [role for role in references if role.partition(".")[0] == "data"]
        found, *further = (find_dataset(self.workspace, references.pop(role)) for role in roles)
        if not isinstance(found, Data):
            # Prepare no dataset for a stage that is bound to fail.
            resolve(stage, given, {"benchmark": found.source.benchmark})
            for role, reference in references.items():
                check_exists(self.workspace, stage.input(role), reference, found.name)
        data = self.dataset(found, update=stage.updates_data)
        for role, each in zip(roles[1:], further, strict=True):
            references[role] = self.dataset(each, update=stage.updates_data).artifact.id
        return self.stage(stage, data, references, given, name, force)

    def find(self, wanted: Input, text: str, data: Data, *, stale_too: bool = False) -> Artifact:
        """`find_input`. A model that needs no training is made, unless another has its name."""
        if wanted.kind == "model" and (maker := automatic_stages().get(text)):
            holder = self.workspace.named(data.name, data.artifact).get(text)
            holder = holder or self.workspace.names().earlier(data.name, text)
            if not holder or self.workspace.open(holder).stage == maker.name:
                self.stage(maker, data, {}, {})
        return find_input(self.workspace, wanted, text, data, stale_too=stale_too)

    def dataset(self, found: Data | Unprepared, update: bool = True) -> Data:
        """Prepare it if need be. Without `update`, a name that is in use stays where it is."""
        if isinstance(found, Data):
            return found
        try:
            made = self.prepare(found.stage, found.source, found.options, found.name, False, update)
        except UserError as error:
            hint = f" Such flags go to: kgrctl prep {found.source.origin}" * (" --" in str(error))
            raise UserError(f"{error}{hint * bool(found.source.paths)}") from None
        if not made.cached and found.source.paths:
            for file in made["read_as"]["files"]:
                logger.info("Read {} as {}", file["file"], file["layout"])
            logger.info("For example: {}", " | ".join(made["read_as"]["sample"]))
        return Data(made.name, made.artifact)

    def prepare(
        self,
        stage: Stage,
        source: Source,
        given: Values,
        name: str | None,
        force: bool,
        update: bool = True,
    ) -> Result:
        given = given | source.options
        configs = resolve(stage, given, {})
        artifact, cached = self._obtain(stage, configs, {}, name or source.name, force, source)
        chosen = name or name_for(self.workspace, source, artifact)
        if not name and chosen != source.name:
            logger.info("{} names another source's dataset, so this is {}", source.name, chosen)

        def remember(names: Names) -> None:
            if update or not names.dataset(chosen):
                self.workspace.name_dataset(names, chosen, artifact)
                if source.paths:
                    names.prepared_from(source.origin, chosen, json.loads(json.dumps(given)))

        self.workspace.rename(remember)
        return Result(chosen, artifact, cached)

    def stage(
        self,
        stage: Stage,
        data: Data,
        references: dict[str, str],
        given: Values,
        name: str | None = None,
        force: bool = False,
    ) -> Result:
        configs, inputs, upstream = self.request(stage, data, references, given)
        own = f"{data.name}/"
        labels = {k: text.removeprefix(own).replace("/", "+") for k, text in references.items()}
        labels |= {role: found["id"] for role, found in upstream.items()}
        summary = stage.summary if len(references) > 1 else None
        if summary:
            for role, text in references.items():
                alone = {stage.inputs[0].role: text}
                inputs[role] = self.stage(stage, data, alone, given, force=force).artifact
            labels = {stage.inputs[0].role: "+".join(labels.values())}
        chosen = asdict(usable(configs)[0]).items()
        words = {key: f".{key}" * x if isinstance(x, bool) else x for key, x in chosen}
        name = name or stage.default_name.format(**words | labels)
        if summary:
            stage, configs = summary, {"any": Config()}
        self._check_free(stage, data, name)
        artifact, cached = self._obtain(stage, configs, inputs, name, force)
        self.workspace.rename(lambda names: names.point(name, artifact.id, data.artifact.id))
        return Result(name, artifact, cached, upstream)

    def unnamed(
        self,
        stage: Stage,
        data: Data,
        references: dict[str, str],
        given: Values,
        watch: Callable[[float, float], None] = Job.watch,
    ) -> Result:
        """Run a stage without naming its result."""
        self._begin(given)
        configs, inputs, upstream = self.request(stage, data, references, given)
        artifact, cached = self._obtain(stage, configs, inputs, None, False, watch=watch)
        return Result(artifact.id, artifact, cached, upstream)

    def request(
        self, stage: Stage, data: Data, references: dict[str, str], given: Values
    ) -> tuple[Configs, dict[str, Artifact], dict[str, Any]]:
        """The configs, the inputs, and a description of those that were not asked for by name."""
        configs = resolve(stage, given, data.artifact.results)
        inputs = {"data": data.artifact}
        for role, text in references.items():
            if role.startswith("data."):
                inputs[role] = self.workspace.open(text)
                continue
            found = self.find(stage.input(role), text, data)
            if stage.input(role).many and found.id in (other.id for other in inputs.values()):
                raise UserError(f"{text!r} is given twice, perhaps under another name.")
            inputs[role] = found
        about = data.artifact.results | {"inputs": dict(inputs)}
        configs = resolve(stage, given, about) if references else configs
        upstream, spent = {}, 0.0
        for each in stage.inputs:
            if each.made_by and each.role not in inputs and any(map(each.needed, usable(configs))):
                result = self._upstream(each, data, references, given)
                inputs[each.role] = result.artifact
                references = references | {each.role: result.artifact.id}
                upstream[each.role] = result.json() | {"config": result.artifact.config}
                spent += each.time_share if _shares_budget(each, result.artifact, given) else 0
        if spent:
            given = given | {"max_minutes": round(given["max_minutes"] * (1 - spent), 6)}
            configs = resolve(stage, given, about)
        return configs, inputs, upstream

    def _check_free(self, stage: Stage, data: Data, name: str) -> None:
        """A name never moves to another kind of artifact, such as from a model to its scores."""
        holder = self.workspace.named(data.name, data.artifact).get(name, "")
        try:
            kind = self.workspace.open(holder).kind if self.workspace.has(holder) else stage.kind
        except UserError:
            return
        if kind != stage.kind:
            raise UserError(f"{data.name}/{name} already names a {kind}. Choose another --name.")

    def _upstream(
        self, each: Input, data: Data, references: dict[str, str], given: Values
    ) -> Result:
        """The artifact that bears the input's default name, made now if there is none."""
        maker = find_stage(each.made_by or "")
        name, names = maker.default_name, self.workspace.names()
        if maker.kind != "model" and maker.reads_attributes is True:
            # It must follow the dataset's latest attributes, so it is made as it last was.
            last = self.workspace.named(data.name, data.artifact).get(name)
            last = last or names.earlier(data.name, name)
            if last and (old := self.workspace.open(last)).stage == maker.name:
                if old.inputs["data"] == data.artifact.id:
                    return Result(name, old.verified(), True)
                how = {key: value for key, value in old.config.items() if value is not None}
                return self.stage(maker, data, {}, how)
        if name in self.workspace.named(data.name, data.artifact):
            artifact = find_input(self.workspace, each, name, data)
            made = ", ".join(
                f"{key} {artifact.config[key]}" for key in _HOW if key in artifact.config
            )
            logger.info(
                "Using {}/{} ({}; {})", data.name, name, artifact.id, made or artifact.stage
            )
            return Result(name, artifact, True)
        passed = {
            key: given[key] for key in INHERITED if key in given and key in options(maker.config)
        }
        if each.time_share and "max_minutes" in given:
            passed["max_minutes"] = _share(each, given)
        known = {x.role: references[x.role] for x in maker.inputs if x.role in references}
        return self.stage(maker, data, known, passed)

    def _obtain(
        self,
        stage: Stage,
        configs: Configs,
        inputs: dict[str, Artifact],
        name: str | None,
        force: bool,
        source: Source | None = None,
        watch: Callable[[float, float], None] = Job.watch,
    ) -> tuple[Artifact, bool]:
        """The artifact for this request, and whether it was there already."""
        request = ingredients(stage, configs, inputs, source)
        key, workspace = digest(request), self.workspace
        if not force and (artifact := workspace.cached(key)):
            return artifact, True
        runtime: Any = None
        if issubclass(stage.config, DeviceConfig) or any(self.devices.values()):
            from ..runtime import Runtime

            runtime = Runtime.choose(**self.devices)
        config = configs["any"] if "any" in configs else configs[runtime.device.type]
        if isinstance(config, UserError):
            raise config
        scratch = workspace.scratch
        with scratch.building(key, [found.path for found in inputs.values()]) as folder:
            if not force and (artifact := workspace.cached(key)):
                return artifact, True
            logger.info("Running {} for {}", stage.name, name or "an unnamed result")
            places = folder, scratch.checkpoint(key)
            job = Job(config, inputs, *places, runtime, source, watch, self.since)
            on_gpu = runtime and runtime.device.type == "cuda"  # then the limit is the GPU's
            if force:
                scratch.discard_progress(key)
            start = time.perf_counter()
            try:
                with within_memory(), machine.capped(None if on_gpu else self.ceiling):
                    results = _execute(stage, job)
            except Abandoned:
                scratch.discard_progress(key)
                raise
            except Salvaged as failure:
                if name is None:
                    scratch.discard_progress(key)
                    raise
                failed = record(stage, job, request, failure.results, start)
                kept, data = (
                    workspace.commit(Artifact.seal(folder, failed), None),
                    inputs["data"].id,
                )
                workspace.rename(lambda names: names.point(f"{name}.last-good", kept.id, data))
                scratch.discard_progress(key)
                raise UserError(
                    f"{failure} The best weights so far are {name}.last-good."
                ) from None
            sealed = Artifact.seal(folder, record(stage, job, request, results, start))
            artifact = workspace.commit(sealed, key)
            scratch.discard_progress(key)
        if minutes := getattr(config, "max_minutes", None):  # the next stage pays for any overrun
            self.since = min(clock(), self.since + 60 * minutes)
        return artifact, False


def _execute(stage: Stage, job: Job[Any]) -> Values:
    if not stage.parallel or max(torchrun_processes(), job.runtime.processes) == 1:
        return call(stage.run, job)
    from ..training import launch

    return launch.lead(stage, job, job.runtime.processes)


_HOW = ("preset", "seed", "epochs", "max_minutes")


def _share(each: Input, given: Values) -> float:
    return round(given["max_minutes"] * each.time_share, 6)


def _shares_budget(each: Input, artifact: Artifact, given: Values) -> bool:
    """Whether the input was trained on its share of this budget, now or by an earlier run."""
    return "max_minutes" in given and artifact.config.get("max_minutes") == _share(each, given)
