"""The text of --vary and --set, as values and ranges of a stage's options."""

from __future__ import annotations

from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from kgrctl.config import Option, flag, options
from kgrctl.errors import UserError, suggest
from kgrctl.stage import Stage, Values

UNSEARCHED = ("seed", "gpus", "backend")  # the best of these is luck, or no better


def settings(stage: Stage, texts: list[str]) -> Values:
    found, roles = {}, [each.role for each in stage.inputs]
    for name, text in map(_split, texts):
        if not text:
            raise UserError(f"--set {name} needs a value, as in --set epochs=2.")
        found[name] = text if name in roles else _value(_option(stage, name), text)
    return found


def space(stage: Stage, texts: list[str]) -> dict[str, BaseDistribution]:
    found = {name: _range(_option(stage, name), text) for name, text in map(_split, texts)}
    for name in found.keys() & set(UNSEARCHED):
        raise UserError(f"{flag(name)} is not a setting to search. Fix it with --set.")
    return found


def _split(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip().lstrip("-").replace("-", "_"), value.strip()


def _option(stage: Stage, name: str) -> Option:
    if name not in (known := options(stage.config)):
        raise UserError(f"{stage.name} has no option {name!r}. {suggest(name, known)}")
    return known[name]


def _value(option: Option, text: str) -> Any:
    try:
        value = {"true": True, "false": False}[text] if option.kind is bool else option.kind(text)
    except (KeyError, ValueError):
        value = text
    return option.check(value)


def _range(option: Option, text: str) -> BaseDistribution:
    """Choices that hold commas themselves are separated by |."""
    if not text and (every := [False, True] if option.kind is bool else option.choices):
        return CategoricalDistribution(every)
    if text and (":" not in text or option.kind not in (int, float)):
        choices = text.split("|" if "|" in text else ",")
        return CategoricalDistribution([_value(option, choice.strip()) for choice in choices])
    ends = text.removesuffix(":log").split(":")
    if len(ends) != 2:
        raise UserError(f"--vary {option.name} needs LOW:HIGH, LOW:HIGH:log or A,B,C after '='.")
    (low, high), log = (_value(option, end) for end in ends), text.endswith(":log")
    if low > high or (log and low <= 0):
        why = "runs backwards" if low > high else "is logarithmic, so it must start above 0"
        raise UserError(f"The range {option.name}={text} {why}.")
    return (IntDistribution if option.kind is int else FloatDistribution)(low, high, log=log)
