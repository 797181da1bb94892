"""Save and restore a run in progress, and turn stop signals into a clean exit."""

from __future__ import annotations

import hashlib
import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..inference.scoring import read_tensors, write_tensors
from ..store.workspace import replace_file
from .optimiser import Optimiser
from .schedule import State

Weights = dict[str, Tensor]


def save(path: Path, model: nn.Module, optimiser: Optimiser, state: State, best: Weights) -> None:
    groups = {"model": model.state_dict(), "best": best}
    groups |= {"mean": optimiser.mean, "momentum": optimiser.momentum}
    groups |= {f"optimizer-{i}": slots for i, slots in optimiser.adam.state_dict()["state"].items()}
    tensors = {f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()}
    tensors["state"] = torch.tensor(list(json.dumps(asdict(state)).encode()), dtype=torch.uint8)

    def write(partial: Path) -> None:
        write_tensors(partial, tensors)
        with partial.open("r+b") as file:  # HDF5 ignores what follows its own end
            file.write(hashlib.file_digest(file, "sha256").digest())

    replace_file(path, write)


def restore(path: Path, model: nn.Module, optimiser: Optimiser) -> tuple[State, Weights]:
    """Load the model and the optimiser in place; return the state and the best weights."""
    groups: dict[str, Weights] = {}
    try:
        content = memoryview(path.read_bytes())
        if hashlib.sha256(content[:-32]).digest() != content[-32:]:
            raise ValueError
        tensors = read_tensors(path)
        state = State(**json.loads(tensors.pop("state").numpy().tobytes()))
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        model.load_state_dict(groups.pop("model"))
        for group, named in (("mean", optimiser.mean), ("momentum", optimiser.momentum)):
            for name, tensor in named.items():
                tensor.copy_(groups[group][name])
    except (OSError, KeyError, ValueError, TypeError, RuntimeError):
        raise UserError(f"The checkpoint {path} is damaged. Add --force to start over.") from None
    numbered = [group for group in groups if group.startswith("optimizer-")]
    slots = {int(group.removeprefix("optimizer-")): groups.pop(group) for group in numbered}
    fresh = optimiser.adam.state_dict()
    optimiser.adam.load_state_dict(fresh | {"state": fresh["state"] | slots})
    return state, groups.get("best", {})


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or SIGTERM in a list and act on it after the block.

    A second one acts at once.
    """
    received: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {n: h for n in numbers if (h := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

    def reinstate() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        received.append(number)
        reinstate()

    for number in before:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        reinstate()
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
