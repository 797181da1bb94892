"""Form a process group, under torchrun or by starting processes, and hand it the leader's jobs.

Followers read inputs and checkpoints from the leader's workspace, so hosts must share it.
"""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch.distributed as dist
from loguru import logger

from ..errors import UserError
from ..pipeline.stage import Job, Stage, Values, call, find_stage
from ..runtime import Runtime
from ..store import Artifact
from . import collectives

PATIENCE = timedelta(days=7)  # followers may wait for the leader's lock, download or import
GPU_PATIENCE = timedelta(minutes=10)  # NCCL notices a dead peer only by waiting


@cache
def join() -> None:
    """Join the processes that torchrun started."""
    dist.init_process_group("gloo", timeout=PATIENCE)
    atexit.register(_leave)


def _leave() -> None:
    # gloo's threads need the interpreter to let go of the last collective's tensors, and abort
    # the process if they ask for it during shutdown.
    dist.destroy_process_group()
    time.sleep(0.5)


def announce(message: Any = None) -> Any:
    """The leader's message, on every rank."""
    box = [json.dumps(message)]
    with collectives.communicating():
        dist.broadcast_object_list(box, 0)
    return json.loads(box[0])


def lead(stage: Stage, job: Job[Any], processes: int) -> Values:
    """Run a job on all ranks. Without torchrun, start `processes - 1` followers for it."""
    with _followers(processes):
        paths = {role: str(artifact.path) for role, artifact in job.inputs.items()}
        files = {"inputs": paths, "checkpoint": str(job.checkpoint), "out": str(job.out)}
        announce({"stage": stage.name, "config": asdict(job.config), **files})
        return _work(stage, job)


def follow() -> list[Any]:
    """Work on the leader's jobs until it announces the command's outcome, and return that."""
    logger.disable("")
    while isinstance(order := announce(), dict):
        stage = find_stage(order["stage"])
        config: Any = stage.config.of(order["config"])
        if not Path(order["out"]).is_dir():
            raise UserError(f"This host cannot see {order['out']}. Use a shared --workspace.")
        inputs = {role: Artifact.open(Path(path)) for role, path in order["inputs"].items()}
        runtime = Runtime.choose(config.gpus, config.backend)
        _work(stage, Job(config, inputs, Path(order["out"]), Path(order["checkpoint"]), runtime))
    return order


def _work(stage: Stage, job: Job[Any]) -> Values:
    group = (
        dist.new_group(backend="nccl", timeout=GPU_PATIENCE)
        if job.runtime.device.type == "cuda"
        else None
    )
    with collectives.process_group(group):
        return call(stage.run, job)


@contextmanager
def _followers(processes: int) -> Iterator[None]:
    if dist.is_initialized():
        yield
        return
    with TemporaryDirectory() as folder:
        children = []
        try:
            for rank in range(1, processes):
                line = [sys.executable, "-m", __name__, folder, str(rank), str(processes)]
                environment = os.environ | {"LOCAL_RANK": str(rank)}
                children.append(subprocess.Popen(line, env=environment, stdout=subprocess.DEVNULL))
            while len(list(Path(folder).glob("ready-*"))) < len(children):
                if any(child.poll() is not None for child in children):
                    raise collectives.RankLost
                time.sleep(0.05)
            _meet(folder, 0, processes)
            yield
        finally:
            for child in children:
                child.kill()
                child.wait()
            if dist.is_initialized():
                dist.destroy_process_group()


def _meet(folder: str, rank: int, processes: int) -> None:
    """Processes on one host meet through a file, and listen on the loopback interface only."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    store = dist.FileStore(f"{folder}/store", processes)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=processes, timeout=PATIENCE)


if __name__ == "__main__":
    Path(sys.argv[1], f"ready-{sys.argv[2]}").touch()
    _meet(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    with suppress(UserError, KeyboardInterrupt):  # the leader reports these
        follow()
