"""Answers as a table for the terminal, as JSON, or as a file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from kgrctl.cli import Report
from kgrctl.cli.output import cell, plain, table
from kgrctl.inference.answering import Model
from kgrctl.inference.answering.drawing import draw
from kgrctl.inference.counting import COUNTS_ALONE
from kgrctl.io.writing import TABLES, write_ntriples, write_table
from kgrctl.stage import find_stage, is_portable
from kgrctl.store.workspace import replace_file

from . import Request

GRAPHS = {"all": "every known fact, held-out ones included", "train": "the training graph alone"}
MEANINGS = {
    "likelihood": "the chance that the fact is true, if the graph lacks twice as many facts of "
    "each relation as its validation split holds",
    "probability": "the chance of being a missing answer, given that the query has one",
}
UNLIKELY = 0.1  # if no missing fact is likelier, the output says so
OUTPUTS = (*TABLES, ".json", ".nt", ".svg")
Row = dict[str, Any]


def report(model: Model, found: pl.DataFrame, request: Request, refused: list[str]) -> Report:
    about: Row = {
        "model": model.name,
        "id": model.artifact.id,
        "graph": model.graph,
        "applied_to_new_graph": model.applied,
        **{figure: meaning for figure, meaning in MEANINGS.items() if figure in found.columns},
    }
    if weight := model.artifact.results.get("counting_weight"):
        about["counting_weight"] = weight
    if refused:
        about["impossible"] = refused
    if request.missing:
        about["nothing_likely"] = not (found["likelihood"] >= UNLIKELY).any()
    heading = "Nothing likely is missing. These come closest:\n\n" * about.get("nothing_likely", 0)
    footer = "\n".join(map(plain, _notes(model, found)))
    if output := request.output:
        replace_file(
            output, lambda partial: _write(model, found, about, partial, output.suffix.lower())
        )
        written = plain(f"Wrote {len(found):,} answers to {output}.")
        data = about | {"output": str(output), "rows": len(found)}
        return Report(data, f"{heading}{written}\n{footer}")
    rows = _rows(found)
    text = _text(model, rows, request.internals)
    if refused and not rows:
        text = plain(f"No answers: {refused[0]}")
    return Report(about | {"answers": rows}, f"{heading}{text}\n\n{footer}")


def _notes(model: Model, found: pl.DataFrame) -> Iterator[str]:
    results = model.artifact.results
    yield f"{model.name} used {GRAPHS[model.graph]}."
    if find_stage(model.artifact.stage).automatic:
        yield "Nothing was trained on this graph: the model goes by its statistics and rules."
    if weight := results.get("counting_weight"):
        how = "come from counting alone" if weight == COUNTS_ALONE else "lean on counting"
        advice = "Train for longer." if "epochs" in results else "Train a model on this graph."
        when = f"After {results['epochs']:.3g} epochs it" if "epochs" in results else "It"
        yield (
            f"{when} validated at MRR {results['unaided_mrr']:.3f} and counting at "
            f"{results['baseline_mrr']:.3f}, so these answers {how}. {advice}"
        )
    yield from (
        f"A {key} is {meaning}." for key, meaning in MEANINGS.items() if key in found.columns
    )
    if found["known"].any():
        learnt = ", though its embeddings were trained on it" * (not is_portable(model.artifact))
        yield f"A known fact is judged as if it were missing: with its own edge hidden{learnt}."
    if "paths" in found.columns:
        yield "A percentage is a path's share of the evidence that was found for its answer."
        if not all(all(path["facts"]) for paths in found["paths"].to_list() for path in paths):
            yield "A wavy arrow is not a fact: it joins two entities whose texts are alike."
        if not found["carried_score"].all():
            yield "The paths are supporting evidence. They did not produce the scores."


def _rows(found: pl.DataFrame) -> list[Row]:
    rows = found.to_dicts()
    for row in rows:
        row.setdefault("paths", [])
        if "choices" in row:
            row["choices"] = json.loads(row["choices"])
    return rows


def _write(model: Model, found: pl.DataFrame, about: Row, path: Path, suffix: str) -> None:
    if suffix == ".json":
        path.write_text(json.dumps(about | {"answers": _rows(found)}, indent=2))
    elif suffix == ".svg":
        path.write_text(draw(model, _rows(found)), encoding="utf-8")
    elif suffix == ".nt":
        write_ntriples(found, path)
    else:
        if "paths" in found.columns and suffix in (".csv", ".tsv"):
            texts = [
                " | ".join(_chain(model, row, each) for each in row["paths"])
                for row in _rows(found)
            ]
            found = found.with_columns(paths=pl.Series(texts, dtype=pl.String))
        write_table(found, path, suffix)


def _chain(model: Model, row: Row, path: Row) -> str:
    """a --r--> b <--s-- c: each arrow points as its fact is stored. A link's is wavy."""
    start, steps = model.walk(row, path)
    words = [start]
    for relation, forward, entity, is_fact in steps:
        line = "--" if is_fact else "~~"
        words += [f"{'<' * (not forward)}{line}{relation}{line}{'>' * forward}", entity]
    return " ".join(words)


def _text(model: Model, rows: list[Row], internals: bool) -> str:
    if not rows:
        return "No answers: every possible one is a known fact. --include-known lists those."
    first = ["rank"] if "rank" in rows[0] else []
    figures = [figure for figure in MEANINGS if figure in rows[0]]
    entity, relation = model.entities.readable, model.relations.readable
    cells = [
        [*(row[key] for key in first),
         entity(row["head"]), relation(row["relation"]), entity(row["tail"]),
         *(f"{row[figure]:.3f}" for figure in figures), row["score"], _remark(row)]
        for row in rows
    ]  # fmt: skip
    header, *lines = table(
        [[*first, "head", "relation", "tail", *figures, "score", ""], *cells]
    ).split("\n")
    out = [header]
    for row, line, following in zip(rows, lines, [*rows[1:], {}], strict=True):
        out.append(line)
        for path in row["paths"]:
            rule = (
                "" if path["rule_weight"] is None else f"  (rule weight {path['rule_weight']:.2f})"
            )
            if path["confidence"] is not None:
                rule = f"  (rule: confidence {path['confidence']:.2g}, support {path['support']:,})"
            part = f"  (from {path['part']})" * bool(path["part"])
            out.append(
                plain(f"      {path['weight']:4.0%}  {_chain(model, row, path)}{rule}{part}")
            )
        if "choices" in row and not row["paths"]:
            out.append("      no path was found")
        if internals and row.get("choices") and row.get("query") != following.get("query", -1):
            out += [
                f"  {name}: {_choices(chosen)}" for name, chosen in row["choices"].items() if chosen
            ]
    return "\n".join(out)


def _remark(row: Row) -> str:
    return ", ".join(
        ["known"] * row["known"] + ["impossible types"] * (not row.get("well_typed", True))
    )


def _choices(chosen: Row) -> str:
    parts = (
        f"{key} ({_choices(v) if isinstance(v, dict) else f'{v:.2f}'})" for key, v in chosen.items()
    )
    return cell(list(parts))
