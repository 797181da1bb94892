"""Typed options. Each is declared once; flags, config files and the run record derive from it."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Self, Union, get_args, get_origin, get_type_hints

from ..errors import UserError, suggest

LARGEST, LARGEST_FLOAT = 10**15, 1e30  # they leave room within int64 and float32
FALLBACK = "If the model validates no better than counting, answer with the help of counting."


def option(default: Any, help: str, low: float = 0, high: float | None = None) -> Any:
    """Declare a config field. Numbers must lie within [low, high]. `None` means automatic.

    A field of type `tuple[str, ...]` is a flag that may be repeated.
    """
    return field(default=default, metadata={"help": help, "low": low, "high": high})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Option:
    """One field of a config, as flags and validation see it."""

    name: str
    kind: type
    choices: tuple[str, ...]
    optional: bool
    default: Any
    help: str
    low: float
    high: float

    def check(self, value: Any) -> Any:
        """The value in its canonical type."""
        if value is None and self.optional:
            return None
        if self.kind is tuple:
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(map(replace(self, kind=str).check, values))
        if self.kind is str and isinstance(value, PurePath):
            value = str(value)
        if self.kind is float and type(value) is int:
            value = float(value) if self.low <= value <= self.high else self._refuse(value)
        if type(value) is not self.kind:
            words = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
            raise UserError(f"{flag(self.name)} must be {words[self.kind]}, not {value!r}.")
        if self.choices and value not in self.choices:
            wanted = ", ".join(self.choices)
            raise UserError(f"{flag(self.name)} must be one of {wanted}, not {value!r}.")
        if isinstance(value, int | float) and not self.low <= value <= self.high:
            self._refuse(value)
        return value

    def _refuse(self, value: float) -> NoReturn:
        raise UserError(
            f"{flag(self.name)} must be from {self.low:,} to {self.high:,}, not {value}."
        )


def options(config: type[Config]) -> dict[str, Option]:
    found, hints = {}, get_type_hints(config)
    for declared in fields(config):
        hint = hints[declared.name]
        parts = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        (kind,) = (part for part in parts if part is not NoneType)
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        kind = str if choices else get_origin(kind) or kind
        about = kind, choices, NoneType in parts, declared.default
        details = dict(declared.metadata)
        if details["high"] is None:
            details["high"] = LARGEST if kind is int else LARGEST_FLOAT
        found[declared.name] = Option(declared.name, *about, **details)
    return found


@dataclass(frozen=True, kw_only=True)
class Config:
    """Base of every stage's options. Rules across fields go in `__post_init__`."""

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values, each validated on its own."""
        known = options(cls)
        for name in values.keys() - known.keys():
            raise UserError(f"Unknown option {name!r}. {suggest(name, known)}")
        return {name: known[name].check(value) for name, value in values.items()}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(**cls.checked(values))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid UTF-8 TOML: {error}") from None


def read_options(path: Path) -> dict[str, Any]:
    """The options in a TOML file. Keys may be spelled as flags are."""
    table = read_toml(path)
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UserError(f"{path} sets one option twice, once with '-' and once with '_'.")
    return values


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(Config):
    gpus: int | None = option(None, "GPUs to use; 0 is the CPU. Automatic: one if there is one.")
    backend: Literal["torch", "scatter", "numba", "triton"] | None = option(
        None, "Kernels. Automatic: the fastest for the device."
    )


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(DeviceConfig):
    seed: int = option(0, "Seed for weights, order and noise.", high=2**31 - 1)
    epochs: float = option(10.0, "Passes over the training queries.")
    max_minutes: float | None = option(
        None, "Bound on the whole command's time. The schedule is fitted to it.", 1e-4
    )
    batch_size: int = option(32, "Queries in a step.", 1)
    lr: float = option(0.005, "Peak learning rate.", high=1000)
    lr_decay: float = option(1.0, "Factor on the learning rate per epoch.", high=1)
    warmup: int = option(30, "Steps over which the learning rate rises.")
    cooldown: float = option(0.6, "Last share of the run, over which it falls to zero.", high=1)
    optimizer: Literal["adamw", "adam"] = option("adamw", "Adam couples weight decay; AdamW not.")
    beta2: float = option(0.98, "Decay of the optimiser's second moment.", high=0.99999)
    weight_decay: float = option(0.01, "Weight decay.")
    clip: float = option(1.0, "Largest gradient norm; 0 turns clipping off.")
    average: float = option(
        0.0, "Validate and keep the mean weights of this last share of steps.", high=1
    )
    validations: int = option(10, "Evenly spaced validations in a full run.", 1)
    patience: int = option(4, "Validations without gain before the run winds down early.", 1)
    fallback: bool = option(True, FALLBACK)
