"""An Optuna study over one stage and dataset, kept in the workspace."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Callable
from pathlib import Path
from time import monotonic

import optuna
from loguru import logger
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from kgrctl import Workspace
from kgrctl.cli import Report
from kgrctl.cli.output import plain, table
from kgrctl.config import TrainingConfig
from kgrctl.errors import UserError
from kgrctl.io.writing import check_new
from kgrctl.pipeline.references import find_dataset
from kgrctl.pipeline.request import sort_arguments
from kgrctl.pipeline.runner import Runner
from kgrctl.stage import Abandoned, Values, find_stage, working_stages
from kgrctl.store import digest
from kgrctl.store.workspace import replace_file

from .space import settings, space

MARK = "# Chosen on validation data by kgrctl sweep"


class _OutOfTime(Exception):
    """The trial's checkpoint stays, and the next run goes on from it."""


class Search:
    def __init__(
        self,
        workspace: Workspace,
        stage: str,
        data: str,
        vary: list[str],
        fixed: list[str],
        config: Path | None,
        sample: int,
        seed: int,
        output: Path | None,
    ) -> None:
        self.workspace, self.stage, self.sample = workspace, find_stage(stage), sample
        if not issubclass(self.stage.config, TrainingConfig):
            known = [s.name for s in working_stages() if issubclass(s.config, TrainingConfig)]
            raise UserError(f"{stage} trains nothing. Sweep one of {', '.join(known)}.")
        named = settings(self.stage, fixed)
        self.references, self.given = sort_arguments(self.stage, named | {"data": data}, config)
        del self.references["data"]
        usual = space(self.stage, list(self.stage.search))
        self.space = space(self.stage, vary) or {k: v for k, v in usual.items() if k not in named}
        for name in self.space.keys() & named.keys():
            raise UserError(f"{name} is both varied and set.")
        if not self.space:
            raise UserError("Nothing is left to search. Name an option with --vary.")
        if output:
            check_new(output, unless=MARK)
        self.runner, self.seed, self.output = Runner(workspace), seed, output
        self.data = self.runner.dataset(find_dataset(workspace, data))

    def run(self, trials: int, minutes: float | None) -> Report:
        self.deadline = monotonic() + (math.inf if minutes is None else 60 * minutes)
        # Inputs are made first and then held fixed, even if their names move on.
        inputs = self.runner.request(self.stage, self.data, self.references, self.given)[1]
        self.references = {role: found.id for role, found in inputs.items() if role != "data"}
        asked = self.stage.name, self.stage.version, self.data.artifact.graph, self.references
        key = digest([*asked, self.given, repr(sorted(self.space.items())), self.sample, self.seed])
        journal = self.workspace.root / "sweeps" / f"{key}.jsonl"
        with self.workspace.scratch.building(key, [found.path for found in inputs.values()]):
            study = self.open(journal)
            while len(_ended(study)) < trials and monotonic() < self.deadline:
                self.attempt(study)
            return self.conclude(study, self.output or journal.with_suffix(".toml"))

    def open(self, journal: Path) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal.parent.mkdir(exist_ok=True)
        journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)  # left by a killed run
        with journal.open("a+b") as file:  # a killed run, or a full disk, may leave half a line
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        backend = JournalFileBackend(str(journal), JournalFileOpenLock(str(journal)))
        study = optuna.create_study(
            storage=optuna.storages.JournalStorage(backend),
            study_name="sweep",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3),
            load_if_exists=True,
        )
        for cut in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(cut.number, state=TrialState.FAIL)
            if cut.params:
                study.enqueue_trial(cut.params)
        return study

    def attempt(self, study: optuna.Study) -> None:
        """The first trial takes the stage's own settings, so the winner is never worse."""
        done = len(_ended(study))
        study.sampler = optuna.samplers.TPESampler(seed=self.seed + done, n_startup_trials=5)
        trial, reported = study.ask(self.space if done else None), set[int]()

        def watch(fraction: float, mrr: float) -> None:
            if (tenth := round(10 * fraction)) not in reported:
                reported.add(tenth)
                trial.report(mrr, tenth)
            if trial.should_prune():
                raise Abandoned
            if monotonic() > self.deadline:
                raise _OutOfTime

        best = max(
            (t.value or 0 for t in study.get_trials(states=[TrialState.COMPLETE])), default=-1
        )
        try:
            mrr = self.train(trial, watch, best)
        except _OutOfTime:
            return
        except Abandoned:
            outcome = study.tell(trial, state=TrialState.PRUNED).state.name.lower()
        except UserError as error:
            if not done:  # the fault lies in what all trials share
                raise
            trial.set_user_attr("error", outcome := str(error))
            study.tell(trial, state=TrialState.FAIL)
        else:
            study.tell(trial, mrr)
            outcome = f"valid MRR {mrr:.4f}"
        logger.info("Trial {} {}: {}", done + 1, json.dumps(trial.params), outcome)

    def train(
        self, trial: optuna.Trial, watch: Callable[[float, float], None], best: float
    ) -> float:
        """The trial's MRR. Its model is kept only if it is the best so far."""
        given, earlier = self.given | trial.params, self.workspace.ids()
        model = self.runner.unnamed(self.stage, self.data, self.references, given, watch)
        how: Values = {key: given[key] for key in ("gpus", "backend") if key in given}
        how |= {"split": "valid", "sample": self.sample, "filter_test": False}
        ranked = self.runner.unnamed(find_stage("eval"), self.data, {"model": model.name}, how)
        trial.set_user_attr("id", model.name)
        spare = [ranked] + [model] * (ranked["mrr"] <= best)
        self.workspace.remove([result.name for result in spare if result.name not in earlier])
        return ranked["mrr"]

    def conclude(self, study: optuna.Study, path: Path) -> Report:
        if not study.get_trials(states=[TrialState.COMPLETE]):
            raise UserError("No trial finished in time. The same command goes on from here.")
        best, ended = study.best_trial, _ended(study)
        winner = self.given | best.params
        lines = [f"{MARK}: MRR {best.value:.4f}, the best of {len(ended)} trials."]
        lines += [f"{key.replace('_', '-')} = {json.dumps(v)}" for key, v in winner.items()]
        replace_file(path, lambda partial: partial.write_text("\n".join(lines) + "\n"))
        words = ["kgrctl", self.stage.name, "--data", self.data.name, "--config", str(path)]
        words += [word for role, used in self.references.items() for word in (f"--{role}", used)]
        rows: list[Values] = [
            {"trial": number, "state": t.state.name.lower(), "valid_mrr": t.value}
            | {"options": t.params, "error": t.user_attrs.get("error")}
            for number, t in enumerate(ended, 1)
        ]
        data: Values = {"config": str(path), "options": winner, "valid_mrr": best.value}
        data |= {"id": best.user_attrs["id"], "command": shlex.join(words), "trials": rows}
        cells = [
            [row["trial"], row["state"], row["valid_mrr"], *map(row["options"].get, self.space)]
            for row in rows
        ]
        listing = table([["trial", "state", "valid MRR", *self.space], *cells])
        advice = f"The best is trial {ended.index(best) + 1}. To name it: {data['command']}"
        return Report(data, f"{listing}\n\n{plain(advice)}")


def _ended(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    """Trials that ran their course; one that was cut off is tried again."""
    over = TrialState.COMPLETE, TrialState.PRUNED
    return [t for t in study.trials if t.state in over or "error" in t.user_attrs]
