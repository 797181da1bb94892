"""Answers as a table for the terminal, as JSON, or as a file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import polars as pl

from kgrctl.answering import Model
from kgrctl.answering.drawing import draw
from kgrctl.cli import Report
from kgrctl.cli.output import cell, plain, table
from kgrctl.store.workspace import replace_file
from kgrctl.writing import TABLES, write_ntriples, write_table

GRAPHS = {"all": "every known fact, held-out ones included", "train": "the training graph alone"}
MEANING = "the chance of being a missing answer, given that the query has one"
OUTPUTS = (*TABLES, ".json", ".nt", ".svg")
Row = dict[str, Any]


def report(model: Model, found: pl.DataFrame, output: Path | None) -> Report:
    about = {
        "model": model.name,
        "id": model.artifact.id,
        "graph": model.graph,
        "applied_to_new_graph": model.applied,
        "probability": MEANING,
    }
    footer = plain(f"{model.name} used {GRAPHS[model.graph]}. A probability is {MEANING}.")
    if output:
        replace_file(
            output, lambda partial: _write(model, found, about, partial, output.suffix.lower())
        )
        written = plain(f"Wrote {len(found):,} answers to {output}.")
        return Report(about | {"output": str(output), "rows": len(found)}, f"{written}\n{footer}")
    rows = _rows(found)
    return Report(about | {"answers": rows}, f"{_text(model, rows)}\n\n{footer}")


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
    """a --r--> b <--s-- c: each arrow points as its fact is stored."""
    start, steps = model.walk(row, path)
    arrows = (f"--{r}--> {to}" if forward else f"<--{r}-- {to}" for r, forward, to in steps)
    return " ".join([start, *arrows])


def _text(model: Model, rows: list[Row]) -> str:
    if not rows:
        return "No answers: every candidate is a known fact. --include-known lists those."
    first = ["rank"] if "rank" in rows[0] else []
    entity, relation = model.entities.readable, model.relations.readable
    cells = [
        [*(row[key] for key in first),
         entity(row["head"]), relation(row["relation"]), entity(row["tail"]),
         f"{row['probability']:.3f}", row["score"], "known" * row["known"]]
        for row in rows
    ]  # fmt: skip
    header, *lines = table(
        [[*first, "head", "relation", "tail", "probability", "score", ""], *cells]
    ).split("\n")
    out = [header]
    for row, line, following in zip(rows, lines, [*rows[1:], {}], strict=True):
        out.append(line)
        for path in row["paths"]:
            rule = (
                "" if path["rule_weight"] is None else f"  (rule weight {path['rule_weight']:.2f})"
            )
            part = f"  (from {path['part']})" * bool(path["part"])
            out.append(plain(f"      {path['weight']:.3f}  {_chain(model, row, path)}{rule}{part}"))
        if "choices" in row and not row["paths"]:
            out.append("      no path was found")
        if row.get("choices") and row.get("query") != following.get("query", -1):
            out += [
                f"  {name}: {_choices(chosen)}" for name, chosen in row["choices"].items() if chosen
            ]
    if rows[0].get("carried_score") is False:
        out.append(
            "\nThe paths are supporting evidence from the walker. They did not produce the scores."
        )
    return "\n".join(out)


def _choices(chosen: Row) -> str:
    parts = (
        f"{key} ({_choices(v) if isinstance(v, dict) else f'{v:.2f}'})" for key, v in chosen.items()
    )
    return cell(list(parts))
