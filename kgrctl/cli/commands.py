"""Turn stages and plain functions into commands that keep the command-line contract."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ..errors import UserError, within_memory
from ..pipeline.options import Option, flag, options
from ..pipeline.request import torchrun_processes
from ..pipeline.runner import run
from ..pipeline.stage import Stage
from ..store import Workspace
from ..store.artifact import remembering_digests
from .output import Report, describe, plain


def _parameter(name: str, kind: Any, info: Any, default: Any = None) -> Parameter:
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
    )


def _flag(name: str, kind: Any, help: str, default: Any = None, **details: Any) -> Parameter:
    return _parameter(name, kind, typer.Option(flag(name), help=help, **details), default)


def command(function: Callable[..., Report]) -> Callable[..., None]:
    """Give `function(workspace, ...)` the flags --workspace and --json, and print its report."""

    def invoke(**arguments: Any) -> None:
        as_json, root = arguments.pop("json"), arguments.pop("workspace")
        try:
            # Whatever a library prints is not the result.
            with redirect_stdout(sys.stderr), within_memory(), remembering_digests():
                report = function(workspace=Workspace(root), **arguments)
        except UserError as error:
            _fail(str(error), as_json)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), as_json)
        if _speaks():
            print(json.dumps(report.data, indent=2) if as_json else report.text)

    own = signature(function, eval_str=True).parameters
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own.values() if p.name != "workspace"]
    where = "Where results are kept. [default: $KGRCTL_HOME, else ./.kgrctl]"
    parameters.append(_flag("workspace", Path | None, where, metavar="DIR"))
    parameters.append(_flag("json", bool, "Print one JSON document.", False))
    return _signed(invoke, parameters, function.__doc__)


def stage_command(stage: Stage) -> Callable[..., Report]:
    def invoke(**arguments: Any) -> Report:
        result = run(stage.name, **arguments)
        state = "cached" if result.cached else f"{result.artifact.manifest['seconds']:.1f} s"
        title = plain(f"{result.name}  {result.artifact.id}  ({state})")
        return Report(result.json(), f"{title}\n{describe(result.artifact.results)}")

    required = Parameter.empty
    if stage.locate:
        about = typer.Argument(help="A registered name, a folder or archive, or files of edges.")
        parameters = [_parameter("source", list[str], about, required)]
    elif stage.several_datasets:
        several = "Prepared or registered names, or paths: repeat the flag, or use commas."
        parameters = [_flag("data", list[str], several, required)]
    else:
        parameters = [_flag("data", str, "A prepared or registered name, or a path.", required)]
    for each in stage.inputs:
        default = None if each.made_by or each.optional else required
        kind = list[str] | None if each.many else str | None
        parameters.append(_flag(each.role, kind, each.help, default))
    parameters.append(_flag("name", str | None, "What to call the result."))
    roles = [each.role for each in stage.inputs]
    parameters += (_option(x) for x in options(stage.config).values() if x.name not in roles)
    parameters.append(_flag("config", Path | None, "A TOML file of options; flags beat it."))
    parameters.append(_flag("force", bool, "Run even if the result is cached.", False))
    return _signed(invoke, parameters, stage.help)


def _option(option: Option) -> Parameter:
    """A flag that is None unless given, so that the file and the preset can fill it."""
    name = flag(option.name)
    spelling = f"{name}/--no-{name[2:]}" if option.kind is bool else name
    unset = option.default in (None, ())
    default = "" if unset else f" [default: {str(option.default).lower()}]"
    choices = f"[{'|'.join(option.choices)}]" if option.choices else None
    info = typer.Option(spelling, help=option.help + default, metavar=choices, show_default=False)
    kind: Any = list[str] if option.kind is tuple else option.kind
    return _parameter(option.name, kind | None, info)


def _signed(function: Any, parameters: list[Parameter], help: str | None) -> Any:
    function.__signature__, function.__doc__ = Signature(parameters), help
    function.__annotations__ = {p.name: p.annotation for p in parameters}
    return function


def _speaks() -> bool:
    """Under torchrun, only the first rank prints the result."""
    return torchrun_processes() == 1 or os.environ["RANK"] == "0"


def _fail(message: str, as_json: bool) -> NoReturn:
    print(f"Error: {plain(message)}", file=sys.stderr)
    if as_json and _speaks():
        print(json.dumps({"error": message}))
    raise typer.Exit(2)
