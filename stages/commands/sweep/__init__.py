"""`kgrctl sweep`: search a training stage's options, on validation data alone."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kgrctl import Workspace
from kgrctl.cli import Report


def sweep(
    workspace: Workspace,
    stage: Annotated[str, Argument(help="A training stage, such as train-mokgr.")],
    data: Annotated[str, Option(help="A prepared or registered name, or a path.")],
    vary: Annotated[
        list[str] | None,
        Option(
            help="OPTION=LOW:HIGH, OPTION=LOW:HIGH:log, OPTION=A,B,C, or OPTION for all its "
            "choices. Repeat it. [default: a few options that matter for the stage]"
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None,
        Option("--set", help="OPTION=VALUE or INPUT=NAME for every trial. Repeat it."),
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file of options for every trial.")] = None,
    trials: Annotated[int, Option(min=1, help="Trials in all, with those of earlier runs.")] = 20,
    max_minutes: Annotated[
        float | None, Option(min=0, help="Stop at the first validation after so long.")
    ] = None,
    sample: Annotated[int, Option(min=1, help="Validation triples that judge a trial.")] = 2000,
    seed: Annotated[int, Option(min=0, max=2**30, help="Seed of the search.")] = 0,
    gpus: Annotated[int | None, Option(help="0 is the CPU.")] = None,
    output: Annotated[
        Path | None, Option(help="The winner's config file. [default: in the workspace]")
    ] = None,
) -> Report:
    """Search a stage's options on validation data. The same command resumes."""
    from .search import Search

    settings = [*(fixed or []), *([] if gpus is None else [f"gpus={gpus}"])]
    search = Search(workspace, stage, data, vary or [], settings, config, sample, seed, output)
    return search.run(trials, max_minutes)
