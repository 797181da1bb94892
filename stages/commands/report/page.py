"""Put the sections on a page, and their tables in a folder."""

from __future__ import annotations

from base64 import b64encode
from functools import partial
from itertools import chain
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from kgrctl.cli import Report
from kgrctl.cli.output import cell, plain
from kgrctl.io.writing import check_new, write_table
from kgrctl.store.workspace import replace_file

from . import accuracy, reasoning
from .study import Study

MARK = "<!doctype html><!-- kgrctl report -->"


def publish(study: Study, output: Path | None, kind: str, explained: int) -> Report:
    """An earlier report at the same place is replaced; nothing else is."""
    if output is None:
        output = study.workspace.root / "reports" / f"{study.data.name}.html"
        output.parent.mkdir(exist_ok=True)
    folder = output.with_name(f"{output.stem}-tables")
    check_new(output, [".html"], unless=MARK)
    if not output.exists() and not output.is_relative_to(study.workspace.root):
        check_new(folder)
    makers = accuracy.metrics, reasoning.learning, accuracy.breakdowns, accuracy.calibration
    makers += accuracy.sparsity, reasoning.rules, partial(reasoning.paths, count=explained)  # type: ignore[assignment]
    sections = list(chain.from_iterable(make(study) for make in makers))

    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.filters |= {"cell": _cell, "base64": lambda text: b64encode(text.encode()).decode()}
    template = jinja.from_string(Path(__file__).with_name("page.jinja").read_text("utf-8"))
    about = {"name": study.data.name, "counts": study.data.artifact.results, "split": study.split}
    page = MARK + template.render(sections=sections, models=study.models, **about)
    replace_file(output, lambda partial: partial.write_text(page, encoding="utf-8"))
    folder.mkdir(exist_ok=True)
    tables = {s.name: folder / f"{s.name}.{kind}" for s in sections if s.table is not None}
    for section in sections:
        if section.table is not None:
            replace_file(
                tables[section.name], partial(write_table, section.table, suffix=f".{kind}")
            )
    data: dict[str, object] = {"path": str(output), "models": list(study.models)}
    data |= {"tables": {name: str(path) for name, path in tables.items()}}
    return Report(data, plain(f"Wrote {output}, and its tables to {folder}."))


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) and abs(value) < 10 else cell(value)
