"""The `kgrctl` command: one subcommand for each registered stage or command."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any

import typer
from loguru import logger

from ..errors import UserError
from ..pipeline.progress import console
from ..pipeline.stage import find_stage, names, plugin
from . import manage
from .commands import command, stage_command
from .output import Report, plain, table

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
    for name in names("kgrctl.stages"):
        _add(app, name, lambda name: stage_command(find_stage(name)))
    for name in names("kgrctl.commands"):
        _add(app, name, partial(plugin, "kgrctl.commands"))
    for own in (manage.ls, manage.show, manage.rm):
        app.command(own.__name__)(command(own))
    return app


def main() -> None:
    # Searching torch's many lasting objects for garbage would add a second to every command.
    gc.set_threshold(10_000, 50, 100)
    atexit.register(_spare_the_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.remove()
    logger.add(_log, format="{message}", level="INFO")
    build()(prog_name="kgrctl")


def _spare_the_last_collection() -> None:
    if "triton" not in sys.modules:  # it would report its objects as leaks
        gc.freeze()


def _log(message: Any) -> None:
    record = message.record
    warning = "Warning: " if record["level"].name == "WARNING" else ""
    line = plain(f"{record['time']:HH:mm:ss}  {warning}{record['message']}")
    if sys.stderr.isatty():  # above any progress bar
        console().print(line, soft_wrap=True)
    else:
        print(line, file=sys.stderr, flush=True)


def _add(app: typer.Typer, name: str, make: Callable[[str], Callable[..., Report]]) -> None:
    """Add a plug-in's command or, if it is broken, one that says so."""
    try:
        function, trial = command(make(name)), typer.Typer(add_completion=False)
        trial.command()(function)
        typer.main.get_command(trial)  # its flags are only checked here
        app.command(name)(function)
    except Exception as error:
        broken = UserError(f"The plug-in {name!r} is broken: {error!r}")
        problem = error if isinstance(error, UserError) else broken

        def fail(workspace: object) -> Report:
            raise problem

        anything = {"allow_extra_args": True, "ignore_unknown_options": True}
        app.command(name, help=str(problem), context_settings=anything)(command(fail))


def _version(asked: bool) -> None:
    if asked:
        from ..runtime import found

        print(f"kgrctl {version('kgrctl')}\n{table(found().items())}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_version,
            is_eager=True,
            help="Show the version, the devices and the back ends.",
        ),
    ] = False,
) -> None:
    pass
