"""Reasoning paths as an SVG drawing: a row of boxes and arrows for each path."""

from __future__ import annotations

from textwrap import wrap
from typing import Any
from xml.etree import ElementTree

from rich.cells import cell_len, chop_cells

from ...cli.output import plain
from .model import Model, Step

Row = dict[str, Any]
LETTER, LINE = 7.3, 15  # of 12-pixel monospace type
BOX, ARROW, MARGIN = 22, 26, 60  # the first two in letters
MOST_LINES = 6
SUBJECT, BETWEEN, ANSWER = "#dbe9f6", "#f3f3f3", "#d9efd9"
FACT = {"fill": "#444", "stroke": "#444"}
LINK = {"fill": "none", "stroke": "#888", "stroke_dasharray": "4 3"}


def draw(model: Model, answers: list[Row]) -> str:
    """`answers` are explained rows. Each arrow points as its fact is stored; a link's is dashed."""
    svg, y, hops = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg"), 6.0, 2
    entity, relation = model.entities.readable, model.relations.readable
    ElementTree.SubElement(svg, "rect", width="100%", height="100%", fill="white")
    for row in answers:
        title = f"({entity(row['head'])}, {relation(row['relation'])}, {entity(row['tail'])})"
        figure = "likelihood" if "likelihood" in row else "probability"
        title += f" {figure} {row[figure]:.2f}" + "; no path" * (not row["paths"])
        lines = _lines(title, 3 * BOX + 2 * ARROW)
        _text(svg, 8, y + LINE * len(lines) / 2, lines, title, anchor="start", weight="bold")
        y += LINE * len(lines) + 8
        for path in row["paths"]:
            start, steps = model.walk(row, path)
            y, hops = _path(svg, y, start, steps, path["weight"]) + 8, max(hops, len(steps))
        y += 12
    width, height = str(round(MARGIN + LETTER * (hops * (BOX + ARROW + 4) + BOX + 4))), str(y)
    svg.attrib |= {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    svg.attrib |= {"font-family": "monospace", "font-size": "12"}
    return ElementTree.tostring(svg, encoding="unicode")


def _path(
    svg: ElementTree.Element, top: float, start: str, steps: list[Step], weight: float
) -> float:
    """Draw one path, and return where it ends."""
    names = [start, *(step.entity for step in steps)]
    boxes, labels = [_lines(n, BOX) for n in names], [_lines(s.relation, ARROW) for s in steps]
    height = LINE * max(*map(len, boxes), *(len(label) + 1 for label in labels)) + 8
    box, arrow = LETTER * (BOX + 2), LETTER * (ARROW + 2)
    _text(svg, 8, top + height / 2, [f"{weight:.0%}"], "its share of the evidence", anchor="start")
    for i, (name, lines) in enumerate(zip(names, boxes, strict=True)):
        x, fill = (
            MARGIN + i * (box + arrow),
            ANSWER if i == len(steps) else BETWEEN if i else SUBJECT,
        )
        _shape(svg, "rect", x=x, y=top, width=box, height=height, rx=6, fill=fill, stroke="#777")
        _text(svg, x + box / 2, top + height / 2, lines, name)
    for i, (step, lines) in enumerate(zip(steps, labels, strict=True)):
        left, y = MARGIN + box + i * (box + arrow), top + height - 12
        tail, tip, barb = (left, left + arrow, -9) if step.forward else (left + arrow, left, 9)
        outline = f"M{tail:.0f} {y}H{tip:.0f}l{barb} -4v8l{-barb} -4"
        _shape(svg, "path", d=outline, **(FACT if step.is_fact else LINK))
        _text(svg, left + arrow / 2, y - 4 - LINE * len(lines) / 2, lines, step.relation)
    return top + height


def _lines(text: str, width: int) -> list[str]:
    lines = [part for line in wrap(plain(text), width) for part in chop_cells(line, width)]
    if len(lines) > MOST_LINES:
        last = lines[MOST_LINES - 1]
        return [*lines[: MOST_LINES - 1], last[: -1 if cell_len(last) >= width else None] + "…"]
    return lines


def _shape(svg: ElementTree.Element, tag: str, **given: float | str) -> ElementTree.Element:
    texts = {k: v if isinstance(v, str) else f"{v:.1f}" for k, v in given.items()}
    return ElementTree.SubElement(svg, tag, {k.replace("_", "-"): v for k, v in texts.items()})


def _text(
    svg: ElementTree.Element,
    x: float,
    middle: float,
    lines: list[str],
    whole: str,
    anchor: str = "middle",
    weight: str = "normal",
) -> None:
    text = _shape(svg, "text", text_anchor=anchor, font_weight=weight)
    ElementTree.SubElement(text, "title").text = plain(whole)
    for i, line in enumerate(lines):
        _shape(text, "tspan", x=x, y=middle + LINE * (i - len(lines) / 2 + 0.75)).text = line
