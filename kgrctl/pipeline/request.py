"""A request to a stage: its resolved options, its cache key's ingredients, and its record."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..store import Artifact, file_digest
from .options import Config, DeviceConfig, options, read_options
from .stage import Input, Job, Source, Stage, Values

LIBRARIES = ("torch", "numba", "triton", "numpy", "polars", "h5py")


def torchrun_processes() -> int:
    """The number of processes that torchrun started on this command."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def listed(texts: list[str]) -> list[str]:
    """The values of a flag that may be repeated, or hold several between commas."""
    return [part.strip() for text in texts for part in text.split(",")]


def sort_arguments(
    stage: Stage, arguments: Values, config: str | Path | None
) -> tuple[dict[str, str], Values]:
    """What names each input, and the checked options, with those of the config file."""
    given = {key: value for key, value in arguments.items() if value not in (None, [], ())}
    first = Input("source" if stage.locate else "data", "", many=stage.several_datasets)
    references: dict[str, str] = {}
    declared = options(stage.config)
    for each in (first, *stage.inputs):
        if each.role not in given and not (each.made_by or each.optional):
            raise UserError(f"{stage.name} needs {each.role!r}.")
        if (namesake := declared.get(each.role)) and given.get(each.role) in namesake.choices:
            continue
        value = given.pop(each.role, [])
        texts = list(map(str, value if isinstance(value, list | tuple) else [value]))
        if each.many:
            texts = listed(texts)
        elif len(texts) > 1 and each.role != "source":
            raise UserError(f"{stage.name} takes one {each.role!r}.")
        references |= {each.role + f".{i}" * (i > 1): text for i, text in enumerate(texts, 1)}
    given = (read_options(Path(config)) if config else {}) | given
    for each in stage.inputs:
        if each.switch and each.role in references and not given.setdefault(each.switch, True):
            raise UserError(f"--{each.role} needs --{each.switch}.")
    return references, stage.config.checked(given)


Configs = dict[str, Config | UserError]


def resolve(stage: Stage, given: Values, dataset: Mapping[str, Any]) -> Configs:
    """The resolved config for each kind of device that the run might get.

    The key covers them all, so that a cache hit need not import torch to look for a GPU. Options
    that clash with only one device's preset give an error in its place, raised if it is chosen.
    """
    gpus = given.get("gpus")
    devices = ["cpu", "cuda"] if gpus is None else ["cuda" if gpus else "cpu"]
    configs: Configs = {}
    for kind in devices if issubclass(stage.config, DeviceConfig) else ["any"]:
        try:
            configs[kind] = stage.config.of(stage.preset(given, dataset, kind) | given)
        except UserError as error:
            configs[kind] = error
    if not usable(configs):
        raise next(error for error in configs.values() if isinstance(error, UserError))
    return configs


def usable(configs: Configs) -> list[Config]:
    return [config for config in configs.values() if isinstance(config, Config)]


def ingredients(
    stage: Stage, configs: Configs, inputs: dict[str, Artifact], source: Source | None
) -> Values:
    """The ingredients of a cache key."""
    reads = stage.reads_attributes
    whole = any(map(reads, usable(configs))) if callable(reads) else reads
    whole |= any(each.results.get("reads_attributes", False) for each in inputs.values())
    ids = {k: x.graph if x.kind == "dataset" and not whole else x.id for k, x in inputs.items()}
    files = list(map(file_digest, stage.files(usable(configs)[0]))) if stage.files else None
    return {
        "stage": stage.name,
        "version": stage.version,
        "config": {k: asdict(c) if isinstance(c, Config) else None for k, c in configs.items()},
        "inputs": ids,
        "source": source.fingerprint if source else files,
        "processes": torchrun_processes() if stage.parallel else 1,
    }


def record(stage: Stage, job: Job[Any], request: Values, results: Values, start: float) -> Values:
    return {
        "stage": stage.name,
        "version": stage.version,
        "kind": stage.kind,
        "config": asdict(job.config),
        "inputs": {role: artifact.id for role, artifact in job.inputs.items()},
        # A dataset is its content, however that was saved and read; presets go by its benchmark.
        **({"identifies": results["benchmark"]} if job.source else {}),
        "results": results,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "seconds": round(time.perf_counter() - start, 3),
        "device": job.runtime.describe() if isinstance(job.config, DeviceConfig) else "cpu",
        "libraries": {"kgrctl": version("kgrctl"), **_libraries()},
        "request": request,
    }


def _libraries() -> dict[str, str]:
    """Modules tell their own versions: Triton's package has several names."""
    loaded = [name for name in LIBRARIES if name in sys.modules]
    return {name: str(getattr(sys.modules[name], "__version__", "unknown")) for name in loaded}
