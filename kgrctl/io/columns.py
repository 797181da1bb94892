"""Find an edge table's header and columns. What is ambiguous is refused, with the flags for it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

import polars as pl

from ..errors import UserError, suggest
from .body import PREAMBLE, Body, is_count
from .config import ROLES, ReadingConfig, layouts
from .layout import Header, Layout
from .table import Row, Table, shown
from .values import seconds

# What a list of --columns may call a column. Any other word skips it, and serves --split-by.
NAMED_ROLES = (*ROLES, "head_type", "tail_type", "head_label", "tail_label", "truth", "negated")
_PYTHON = re.compile(r"[(\[].*[)\]],?|'[^\0]*'(\0'[^\0]*')+")
UNSURE = "Give --header or --no-header."


def has_edge_header(table: Table) -> bool:
    rows = [table.names] if table.names else [row.cells for row in table.top[:PREAMBLE]]
    return any(Header(cells).fitting() for cells in rows)


def find_body(table: Table, config: ReadingConfig) -> Body:
    if table.names is not None or config.header is False:
        if table.names is not None and config.header is False:
            raise UserError(f"{table.path} names its columns itself. Drop --no-header.")
        return Body(table, config)
    bare = Body(table, config)
    first = next((row for row in bare.rows if row.filled >= min(3, len(bare.usual_places()))), None)
    for row in table.top[:PREAMBLE]:
        if _names_columns(row, config, whole=first is not None and row.line > first.line):
            return _below(Body(table, config, row), bare, row)
    if first is None or (config.header and is_count(table.top[0]) and bare.announced is not None):
        return bare
    body = Body(table, config, first)
    if body.header.is_numbered():
        ids = all(cell.isdecimal() for row in body.rows for cell in row.cells)
        if ids and first.cells[-1].isdecimal() and not config.header:
            raise table.error(first.line, f"these could be column numbers or ids. {UNSURE}")
        return body
    if config.header:
        if first != table.top[0] and any(c in body.sample(i) for i, c in enumerate(first.cells)):
            raise table.error(
                first.line, "this is data, yet no header stands above. Drop --header."
            )
        return body
    if config.columns and not config.by_position:
        return body  # the error names the column that it lacks
    indexed = (
        not first.cells[0] and body.rows and all(row.cells[0].isdecimal() for row in body.rows)
    )
    if indexed or (body.header.roles_named() >= 2 and not config.columns):
        if config.columns:
            return body
        problem = "this looks like a header, but does not tell the head, relation and tail."
        raise table.error(first.line, f"{problem} {_naming(body)}, or give --no-header.")
    return bare


def _names_columns(row: Row, config: ReadingConfig, whole: bool) -> bool:
    """With `whole`, the row stands below others that could be data, so two names do not suffice."""
    if (wanted := config.column_names) and set(wanted) <= set(row.cells):
        return True
    return any("relation" in fit.places or not whole for fit in Header(row.cells).fitting())


def _below(body: Body, bare: Body, header: Row) -> Body:
    """Check that a row with a header's names is one, and that nothing above it is data."""
    table, config = body.table, body.config
    for row in bare.rows:
        if row.line < header.line and row.filled >= header.filled:
            problem = "a header follows below. Remove the rows above it, or give --no-header."
            raise table.error(row.line, problem)
    for layout in body.header.fitting() if not config.header and not config.columns else ():
        place = layout.places.get("relation", 1)
        if body.title(place) in set(body.sample(place)) - {"label"}:  # a relation in KGTK
            if "relation" not in layout.places:  # as in: node1, next, node2
                return bare
            raise table.error(header.line, f"this could be a header or a triple. {UNSURE}")
    return body


def find_layout(body: Body, relation: bool, held_out: bool = False) -> Layout:
    """`relation` says whether --relation was given. `held_out` files may mark rows as false."""
    config, time = body.config, _time_column(body)
    layout = _given(body, time, held_out) if config.columns else _known(body)
    layout = layout or _in_order(body, time, held_out)
    if "relation" not in layout.places and not relation:
        others = [i for i in body.usual_places() if i not in layout.places.values()]
        advice = "Name it with --relation NAME"
        if others and body.names:
            places = layout.places["head"], others[0], layout.places["tail"]
            advice += f", or its column, as in {_flag(map(body.title, places))}"
        raise UserError(f"{body.table.path} has pairs, but no column for their relation. {advice}.")
    for role, place in layout.places.items():
        if role in ROLES and place in body.table.unusable:
            what = body.table.unusable[place]
            raise UserError(f"{body.table.path}: {body.title(place)!r} holds {what}, not names.")
    layout.places |= {} if time is None else {"time": time}
    return layout


def _known(body: Body) -> Layout | None:
    fitting = body.header.fitting()
    if len(fitting) > 1:
        flags = (_flag(body.title(x.places[r]) for r in ROLES if r in x.places) for x in fitting)
        raise UserError(
            f"{body.table.path}: its header fits two layouts. Give {' or '.join(flags)}."
        )
    return body.header.add_extras(fitting[0]) if fitting else None


def _given(body: Body, time: int | None, held_out: bool) -> Layout:
    """--columns, as the header's names or as what each column holds."""
    config, wanted, by_name = body.config, body.config.column_names, None
    if len(wanted) <= 3 and all(body.names.count(name) == 1 for name in wanted):
        roles = ROLES if len(wanted) == 3 else ROLES[::2]
        by_name = {role: body.names.index(name) for role, name in zip(roles, wanted, strict=True)}
    elif not config.by_position:
        absent = next(name for name in wanted if body.names.count(name) != 1)
        problem = f"has {'two columns' if absent in body.names else 'no column'} {absent!r}."
        raise UserError(f"{body.table.path} {problem} {suggest(absent, filter(None, body.names))}")
    places = body.usual_places()
    if len(wanted) > len(places) and len(wanted) == max(
        [len(body.names), *(i + 1 for i in places)]
    ):
        places = list(range(len(wanted)))  # the list counts empty and unnamed columns too
    needed = 1 + max((i for i, name in enumerate(wanted) if name in ROLES), default=0)
    spare = [i for i in places[len(wanted) :] if i != time and not _marks(body, i, held_out)]
    fits = len(places) >= needed and not spare
    found = {name: i for name, i in zip(wanted, places, strict=False) if name in NAMED_ROLES}
    if by_name and fits and set(ROLES) <= found.keys() and found != by_name:
        raise UserError(
            f"{body.table.path}: --columns {config.columns} could give the header's names or the "
            "columns' order. Drop it, or rename the columns."
        )
    if by_name:
        return body.header.add_extras(Layout("the names in --columns", by_name))
    if not fits:
        raise _miscounted(body, len(wanted))
    skipped = [i for i, name in zip(places, [*wanted, "_"], strict=False) if name == "_"]
    for place in skipped if not found.keys() & {"truth", "negated"} else ():
        found |= {mark: place} if (mark := _marks(body, place, held_out)) else {}
    return Layout("the order in --columns", found)


def _marks(body: Body, place: int, held_out: bool) -> str | None:
    """The role of a column that tells true rows from false ones."""
    if body.names:
        extras = body.header.add_extras(Layout("", {})).places
        return next((role for role in extras if extras[role] == place), None)
    last = place == body.usual_places()[-1]
    return "truth" if held_out and last and body.header.holds_truth(place) else None


def _in_order(body: Body, time: int | None, held_out: bool) -> Layout:
    places, extras = [i for i in body.usual_places() if i != time], {}
    if len(places) == 4 and (mark := _marks(body, places[-1], held_out)):
        extras[mark] = places.pop()
    if len(places) not in (2, 3):
        raise _miscounted(body, 3)
    first = Header(body.names or [cell for row in body.rows[:1] for cell in row.cells])
    words = layouts()["nodes"]
    if first.find(words["id"]) is not None and first.find(words["label"]) is not None:
        raise UserError(
            f"{body.table.path} looks like a table of nodes. Give it as --nodes, beside a file of "
            "edges; or, if it does hold edges, give --columns."
        )
    if body.rows and all(_PYTHON.fullmatch("\0".join(row.cells)) for row in body.rows):
        problem = f"{shown(body.rows[0].cells[0])} looks like part of a Python tuple or list."
        advice = "Save the rows as CSV or TSV; or, to keep such marks in the names, give --columns."
        raise body.table.error(body.rows[0].line, f"{problem} {advice}")
    roles = ROLES if len(places) == 3 else ROLES[::2]
    found = dict(zip(roles, places, strict=True)) | extras
    return Layout("columns in order", found, guessed=True)


def _time_column(body: Body) -> int | None:
    if (wanted := body.config.split_by) is None:
        return None
    places, listed = body.usual_places(), body.config.column_names
    if wanted in body.names:
        return body.names.index(wanted)
    if body.config.by_position and wanted in listed[: len(places)]:
        return places[listed.index(wanted)]
    if wanted in map(str, range(1, len(places) + 1)):
        return places[int(wanted) - 1]
    advice = suggest(wanted, filter(None, body.names))
    if not body.names:
        advice = f"Without a header, give its number, as in --split-by {len(places)}."
    raise UserError(f"{body.table.path} has no column {wanted!r}. {advice}")


def _miscounted(body: Body, expected: int) -> UserError:
    table, places = body.table, body.usual_places()
    kind = f"{table.separator}-separated " if table.separator else ""
    usual = (row for row in body.rows if row.filled == len(places))
    row = next(usual, Row(1, [""]))
    listed = ",".join([*ROLES, *["_"] * min(len(places) - 3, 20)])
    advice = f"Say what each holds, as in --columns {listed}; _ skips one."
    if re.match(r"(<\S*>|_:\S+)\s+<\S*>\s.*\.$", " ".join(row.cells)):
        advice = "If it is N-Triples, give the file the suffix .nt."
    elif len(places) == 1:
        guess = next((n for n, mark in (("bar", "|"), ("space", " ")) if mark in row.cells[0]), "")
        advice = f"If they are separated otherwise, give --separator {guess}".strip() + "."
    elif len(places) < expected:
        advice = "Complete the rows, or change --columns."
    elif body.names and not body.config.columns:
        advice = f"{_naming(body)}."
    elif len(places) == 4 and body.header.holds_truth(places[3]):
        advice += (
            " If the last tells true rows from false, give --columns head,relation,tail,truth."
        )
    elif len(places) == 4 and _are_dates(body.sample(places[3])):
        advice += " To hold out the latest, give --split-by 4."
    return table.error(row.line, f"expected {expected} {kind}fields, found {len(places)}. {advice}")


def _are_dates(cells: list[str]) -> bool:
    return bool(cells) and not seconds(pl.Series(cells)).has_nulls()


def _naming(body: Body) -> str:
    names = list(map(body.title, body.usual_places()))
    known = f" (of {', '.join(names[:20])})" * (len(names) > 3)
    return f"Name those three{known}, as in {_flag(names[:3])}"


def _flag(names: Iterable[str]) -> str:
    return f"--columns {shlex.quote(','.join(names)[:200])}"
