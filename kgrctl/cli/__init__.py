"""The `kgrctl` command: one subcommand for each registered stage or command."""

from __future__ import annotations

import io
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from loguru import logger

from ..errors import UserError
from ..progress import console
from ..stage import plugins
from . import manage
from .commands import command, stage_command
from .output import Report, plain

__all__ = ["Report", "build", "main"]


def build() -> typer.Typer:
    app = typer.Typer(
        help="Find the missing facts of a knowledge graph.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    stages = plugins("kgrctl.stages")
    own: dict[str, Any] = {"ls": manage.ls, "show": manage.show, "rm": manage.rm}
    for name, found in (stages | plugins("kgrctl.commands") | own).items():
        if isinstance(found, UserError):
            anything = {"allow_extra_args": True, "ignore_unknown_options": True}
            app.command(name, help=str(found), context_settings=anything)(_broken(found))
        else:
            app.command(name)(command(stage_command(found) if name in stages else found))
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.remove()
    logger.add(_log, format="{message}", level="INFO")
    build()(prog_name="kgrctl")


def _log(message: Any) -> None:
    record = message.record
    warning = "Warning: " if record["level"].name == "WARNING" else ""
    line = plain(f"{record['time']:HH:mm:ss}  {warning}{record['message']}")
    if sys.stderr.isatty():  # above any progress bar
        console().print(line, soft_wrap=True)
    else:
        print(line, file=sys.stderr, flush=True)


def _broken(error: UserError) -> Any:
    def fail(workspace: object) -> Report:
        raise error

    return command(fail)


def _version(asked: bool) -> None:
    if asked:
        print(f"kgrctl {version('kgrctl')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
