"""Refuse a reading that the graph itself makes doubtful. Each message names the flag for it."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgrctl.errors import UserError
from kgrctl.io.config import layouts
from kgrctl.io.layout import Header, plain
from kgrctl.io.nodes import SCOPE
from kgrctl.io.table import shown
from kgrctl.io.text import TextTable

from .gather import Gathered, Piece


def check_reading(gathered: Gathered) -> None:
    graph = _Graph(gathered)
    for piece in graph.pieces:
        file, config = piece.file, piece.file.body.config
        if not file.body.names and config.header is None:
            _check_header(graph, piece)
        if isinstance(file.table, TextTable):
            if file.body.has_comments:
                _check_comments(graph, piece)
            if file.table.quotes is None:
                _check_quotes(graph, piece)
            if not config.columns:
                _check_floats(graph, piece)
        if file.layout.guessed and "relation" in file.places:
            (_check_order if piece.part == "train" else _check_same_order)(graph, piece)


class _Graph:
    def __init__(self, gathered: Gathered) -> None:
        self.pieces = [piece for piece in gathered.pieces if len(piece.triples)]
        self.entities, self.relations = gathered.entities.names, gathered.relations.names

    def counts(self, triples: NDArray) -> list[NDArray]:
        """How often each name is a head, a relation and a tail."""
        sizes = map(len, (self.entities, self.relations, self.entities))
        return [np.bincount(ids, minlength=n) for ids, n in zip(triples.T, sizes, strict=True)]

    @cached_property
    def by_piece(self) -> dict[int, list[NDArray]]:
        return {id(piece): self.counts(piece.triples) for piece in self.pieces}

    @cached_property
    def totals(self) -> list[NDArray]:
        return [np.sum(counts, 0) for counts in zip(*self.by_piece.values(), strict=True)]

    def named(self, triple: NDArray) -> list[str]:
        head, relation, tail = triple.tolist()
        return [self.entities[head], self.relations[relation], self.entities[tail]]

    def columns(self, piece: Piece) -> list[pl.Series]:
        """The distinct heads, relations and tails of a file."""
        names = self.entities, self.relations, self.entities
        return [x.filter(n > 0) for x, n in zip(names, self.by_piece[id(piece)], strict=True)]


def _check_header(graph: _Graph, piece: Piece) -> None:
    """A first row whose names occur nowhere else, when other rows' do, may be a header."""
    firsts = graph.counts(np.stack([other.triples[0] for other in graph.pieces]))
    heads, relations, tails = (n - first for n, first in zip(graph.totals, firsts, strict=True))
    degree, pairs = heads + tails, "relation" not in piece.file.places
    (head, relation, tail), rest = piece.triples[0], piece.triples[1:1000]
    if degree[head] or degree[tail] or (relations[relation] and not pairs) or not len(rest):
        return
    lonely = (degree[rest[:, ::2]] == 1).all(1) & (pairs | (relations[rest[:, 1]] == 1))
    names = graph.named(piece.triples[0])[:: 1 + pairs]
    has_digits = graph.entities.gather(rest[:, 0]).str.contains(r"\d").all()
    if (
        (len(rest) >= (2 if pairs else 8) and lonely.mean() <= (0.5 if pairs else 0.2))
        or (has_digits and not re.search(r"\d", "".join(names)))
        or Header(names).roles_named()
        or re.search(layouts()["columns"]["suspect"], plain(names[1]))
    ):
        problem = (
            f"{', '.join(map(shown, names))} looks like a header. Give --header or --no-header."
        )
        raise piece.file.table.error(piece.first_line, problem)


def _check_comments(graph: _Graph, piece: Piece) -> None:
    """`#di` may be a name, or a triple that was commented out. `#1 Hits` is a name."""
    marked = graph.entities.str.starts_with("#").to_numpy()
    heads_only = marked & (graph.by_piece[id(piece)][0] > 0) & (graph.totals[2] == 0)
    if not heads_only.any():
        return
    names = graph.entities.filter(heads_only)
    rest = names.str.strip_chars_start("# ")
    usual = (marked & (graph.totals[2] > 0)).any()  # as among hashtags
    odd = ~names.str.contains(r"^#\d") & (not usual)
    for name in names.filter(odd | rest.is_in(graph.entities.to_list())).sort().head(1):
        raise UserError(
            f"{piece.file.table.path}: the line that starts with {shown(name)} could be a comment "
            "or a triple. Give --comments or --no-comments."
        )


def _check_quotes(graph: _Graph, piece: Piece) -> None:
    for own, every in zip(
        graph.columns(piece), (graph.entities, graph.relations, graph.entities), strict=True
    ):
        quoted = own.filter(own.str.starts_with('"') & own.str.ends_with('"'))
        bare = quoted.str.slice(1).str.head(-1).to_list()
        for name in every.filter(every.is_in(bare)).sort().head(1) if bare else ():
            raise UserError(
                f"{piece.file.table.path}: {shown(name)} occurs both with and without quotes. "
                "Give --quotes if they are one name, or --no-quotes if they are two."
            )


def _check_floats(graph: _Graph, piece: Piece) -> None:
    """pandas writes 2.0 for 2 throughout a column that once had a gap."""
    heads, _, tails = (
        x.str.split(SCOPE).list.first() for x in (y.head(1000) for y in graph.columns(piece))
    )
    for whole, other in ((heads, tails), (tails, heads)):
        if _integers(whole) and other.str.contains(r"^\d+\.0$").all():
            raise UserError(
                f"{piece.file.table.path}: one end has ids like {whole[0]} and the other like "
                f"{other[0]}. Save both as integers; or, if 2 and 2.0 do differ, give --columns."
            )


def _check_order(graph: _Graph, piece: Piece) -> None:
    """Relations are few, and are not entities. Integer ids can be told only by being few."""
    (heads, relations, tails), counts = graph.columns(piece), graph.by_piece[id(piece)]
    path, integers = piece.file.table.path, all(map(_integers, (heads, relations, tails)))
    if (
        tails.str.contains(r"^-?\d*\.\d+(e-?\d+)?$|^-?\d$").all()
        and tails.str.contains(r"\.").any()
    ):
        raise UserError(
            f"{path}: the third column seems to hold weights. If so, give --columns head,tail,_ "
            "--relation NAME; if not, --columns head,relation,tail."
        )
    places = graph.relations.to_frame().join(
        graph.entities.to_frame().with_row_index(), on="name", how="left", maintain_order="left"
    )["index"]
    as_entity, is_entity = places.fill_null(0).to_numpy(), places.is_not_null().to_numpy()
    for near, far, ends, fewest, order in (
        (counts[0], counts[2], tails, 3, "head,tail,relation"),
        (counts[2], counts[0], heads, 8, "relation,head,tail"),
    ):
        middle, other = counts[1][is_entity & (near[as_entity] > 0)].sum(), far[near > 0].sum()
        if integers:
            doubtful = len(relations) > len(ends)
        else:
            doubtful = middle > 0.05 * len(piece.triples) and other < middle / 50
            doubtful |= not other and len(relations) >= max(fewest, 3 * len(ends))
        if doubtful:
            raise UserError(
                f"{path}: the second column seems to hold entities. If so, give "
                f"--columns {order}; if not, --columns head,relation,tail."
            )


def _check_same_order(graph: _Graph, piece: Piece) -> None:
    trained = sum(graph.by_piece[id(x)][1] for x in graph.pieces if x.part == "train")
    foreign = graph.relations.filter(graph.by_piece[id(piece)][1] * (trained == 0) > 0)
    is_entity = graph.entities.is_in(foreign.to_list()).sum() if len(foreign) else 0
    if is_entity > len(graph.columns(piece)[1]) / 2 and not _integers(foreign.head(1)):
        raise UserError(
            f"{piece.file.table.path}: the second column holds entities, such as "
            f"{shown(foreign[0])}. Give its columns the training file's order, or a header."
        )


def _integers(names: pl.Series) -> bool:
    return all(part.str.contains(r"^\d+$").all() for part in (names.head(10), names))
