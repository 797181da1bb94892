"""Find the head, relation and tail columns of a table. What is ambiguous is refused."""

from __future__ import annotations

import re

import polars as pl

from ..errors import UserError, suggest
from .config import ROLES, ReadingConfig
from .files import Table

HEADERS = (
    r"head|subject|subj|source|src|from|entity1|node1",
    r"relation|relationship|predicate|pred|rel|property|edge|relationtype|edgetype",
    r"tail|object|obj|target|dst|destination|to|entity2|node2",
)
LETTERS = (["s", "p", "o"], ["h", "r", "t"])
PREAMBLE = 20  # rows that may stand above a header
ORDER_HINT = "Give their order, as in --columns head,relation,tail; _ skips a column."


def read_triples(
    table: Table, config: ReadingConfig, *, main: bool = False, blanks: bool = False
) -> pl.DataFrame:
    """Columns head, relation, tail and, to split by, when. `main` is the training file.

    With `blanks`, a row may lack its head or its tail.
    """
    if table.rows.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(ROLES, pl.String))
    header, rows = _header(table, config)
    places = _named(header, config) if header else None
    if header and not places and config.columns and not config.order:
        _refuse_names(table, config, header)
    if not places:
        rows, places = _positional(table, rows, config)
    elif not table.named:
        _check_width(table, rows, [c for c, name in zip(table.cells, header, strict=True) if name])
    picked = {role: rows[table.cells[place]] for role, place in zip(ROLES, places, strict=True)}
    triples = pl.DataFrame({"line": rows["line"], **picked})
    lacking = pl.any_horizontal(pl.all().is_null())
    if blanks:
        lacking = pl.col("relation").is_null() | (
            pl.col("head").is_null() & pl.col("tail").is_null()
        )
    for line, *parts in triples.filter(lacking).head(1).rows():
        raise table.error(
            line, f"the {ROLES[parts.index(None)]} is missing. Add it or remove the row."
        )
    if main and not header and not config.columns:
        _check_guesses(table, triples, config)
    if config.split_by:
        if config.split_by not in header:
            names = filter(None, header)
            raise UserError(
                f"{table.path} has no column {config.split_by!r}. {suggest(config.split_by, names)}"
            )
        triples = triples.with_columns(
            when=_dates(table, rows, table.cells[header.index(config.split_by)])
        )
    return triples.drop("line")


def _named(names: list[str], config: ReadingConfig) -> list[int] | None:
    """The places of head, relation and tail, if these names are a header that tells them."""
    if config.columns and not config.order:
        wanted = config.column_names
        return [names.index(name) for name in wanted] if set(wanted) <= set(names) else None
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    for letters in LETTERS:
        if set(letters) <= set(plain):
            return [plain.index(letter) for letter in letters]
    places = []
    for words in HEADERS:
        exact = [i for i, name in enumerate(plain) if re.fullmatch(words, name)]
        pattern = f"({words})(entity|id|name|label)"
        found = exact or [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]
        # A "source" beside a "subject" is provenance: the earlier word in the list wins.
        rank = {i: words.split("|").index(plain[i]) if exact else 0 for i in found}
        best = [i for i in found if rank[i] == min(rank.values())]
        if len(best) != 1:
            return None
        places += best
    return places


def _header(table: Table, config: ReadingConfig) -> tuple[list[str], pl.DataFrame]:
    """The header's names, if there is one, and the rows of data."""
    if table.named:
        return [name.strip() for name in table.cells], table.rows
    for place, (_, *cells) in enumerate(table.rows.head(PREAMBLE).rows()):
        names = [cell or "" for cell in cells]
        if config.header is False:
            break
        full = sum(map(bool, names)) >= 3
        if (places := _named(names, config)) or (config.header and full):
            rows = table.rows[place + 1 :]
            again = (pl.col(c).eq_missing(v) for c, v in zip(table.cells, cells, strict=True))
            rows = rows.filter(~pl.all_horizontal(again))
            guessed = places and not config.header and not config.columns
            if guessed and places and names[places[1]] in rows[table.cells[places[1]]]:
                problem = "this could be a header or a triple. Give --header or --no-header."
                raise table.error(table.rows["line"][place], problem)
            return names, rows
        if full and config.columns and not config.order:
            _refuse_names(table, config, names)
        wordy = [name.lower() for name in names if name.isalpha()]  # node1 may well be an entity
        roles = [any(re.fullmatch(words, name) for name in wordy) for words in HEADERS]
        if full and sum(roles) >= 2 and not config.columns:
            raise table.error(
                table.rows["line"][place],
                "this looks like a header, but does not tell the head, relation and tail. Give "
                "their names with --columns, or give --no-header.",
            )
        if full:
            break
    return [], table.rows


def _refuse_names(table: Table, config: ReadingConfig, header: list[str]) -> None:
    absent = next(name for name in config.column_names if name not in header)
    raise UserError(
        f"{table.path} has no column {absent!r}. {suggest(absent, filter(None, header))}"
    )


def _positional(
    table: Table, rows: pl.DataFrame, config: ReadingConfig
) -> tuple[pl.DataFrame, list[int]]:
    """Without known names, every row must have exactly the expected fields."""
    width = len(config.column_names) if config.order else 3
    filled = rows.select(pl.sum_horizontal(pl.exclude("line").is_not_null())).to_series()
    wrong = (filled < 3) | (filled > width)
    if len(table.cells) < width or wrong.any():
        place = wrong.arg_max() or 0
        found, kind = filled[place], f"{table.separator}-separated " if table.separator else ""
        advice = "Complete or remove it." if found < width else "Remove what does not belong."
        if wrong.all():
            advice = (
                ORDER_HINT if found > 1 else "If they are separated otherwise, give --separator."
            )
        problem = f"expected {width} {kind}fields, found {found}. {advice}"
        raise table.error(rows["line"][place], problem)
    _check_width(table, rows, table.cells[:width])
    return rows, config.order or [0, 1, 2]


def _check_width(table: Table, rows: pl.DataFrame, expected: list[str]) -> None:
    """A cell beyond the last column means that a separator has shifted the row."""
    beyond = table.cells[table.cells.index(expected[-1]) + 1 :]
    if beyond and len(stray := rows.filter(pl.any_horizontal(pl.col(beyond).is_not_null()))):
        problem = "more fields than the other rows. Is a separator doubled, or a name unquoted?"
        raise table.error(stray["line"][0], problem)


def _check_guesses(table: Table, triples: pl.DataFrame, config: ReadingConfig) -> None:
    """Refuse a headerless file that seems to have another column order, or a header after all."""

    def share(role: str, among: str) -> float:
        names = triples.select(pl.col(among).unique())
        return len(triples.join(names, left_on=role, right_on=among, how="semi")) / len(triples)

    for near, far, order in (
        ("head", "tail", "head,tail,relation"),
        ("tail", "head", "relation,head,tail"),
    ):
        if (middle := share("relation", near)) > 0.05 and share(far, near) < middle / 50:
            raise UserError(
                f"{table.path}: the second column seems to hold entities. If so, give "
                f"--columns {order}; if not, --columns head,relation,tail."
            )
    line, head, relation, tail = triples.row(0)
    rest = triples[1:]
    elsewhere = any(name in rest[role] for name in (head, tail) for role in ("head", "tail"))
    lonely = triples["relation"].is_unique()
    if (
        config.header is None
        and len(rest) >= 8
        and lonely[0]
        and lonely.sum() == 1
        and not elsewhere
    ):
        problem = f"{head}, {relation}, {tail} looks like a header. Give --header or --no-header."
        raise table.error(line, problem)


def _dates(table: Table, rows: pl.DataFrame, column: str) -> pl.Series:
    """Years, or ISO dates with an optional time, as integers in the same order."""
    text = rows[column]
    if (years := text.cast(pl.Int64, strict=False)).null_count() == 0:
        return years
    when = (
        text.str.replace(" ", "T")
        .str.replace(r"^(.{10})$", "${1}T00:00")
        .str.replace(r"^(.{16})$", "${1}:00")
        .str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", strict=False)
    )
    bad = when.is_null() | ~text.str.contains(r"^\d{4}-").fill_null(False)
    if bad.any():
        place = bad.arg_max() or 0
        problem = f"{text[place]!r} is not a date like 2024-01-31, and not every row has a year."
        raise table.error(rows["line"][place], problem)
    return when.to_physical()
