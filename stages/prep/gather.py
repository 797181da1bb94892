"""Read edge files into arrays of ids. Only one batch of text is in memory at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgrctl.errors import UserError
from kgrctl.io.attributes import Attributes
from kgrctl.io.columns import has_edge_header
from kgrctl.io.config import ROLES, ReadingConfig
from kgrctl.io.edges import EdgeFile
from kgrctl.io.opening import open_table
from kgrctl.io.table import canonical
from kgrctl.pipeline.machine import free_memory

from .limits import check_memory

BATCH_BYTES = 2**26  # of names, looked up at once


class Interner:
    """Numbers names in the order in which they arrive."""

    def __init__(self) -> None:
        self.table = pl.DataFrame(schema={"name": pl.String, "id": pl.Int32})
        self.bytes = 0

    def ids(self, names: pl.Series) -> NDArray:
        wanted = names.to_frame("name")
        ids = self._look_up(wanted)
        if ids.has_nulls():
            absent = wanted.filter(ids.is_null())
            # A string is a view of its whole batch. Joining it to nothing copies it out.
            new = absent.unique().select(pl.col("name") + "")
            new = new.with_columns(id=pl.int_range(pl.len(), dtype=pl.Int32) + len(self.table))
            self.table = pl.concat([self.table, new])
            self.bytes += int(new["name"].str.len_bytes().cast(pl.Int64).sum())
            ids = ids.scatter(ids.is_null().arg_true(), self._look_up(absent, new))
        return ids.to_numpy()

    def _look_up(self, wanted: pl.DataFrame, table: pl.DataFrame | None = None) -> pl.Series:
        table = self.table if table is None else table
        return wanted.join(table, on="name", how="left", maintain_order="left")["id"]

    @property
    def names(self) -> pl.Series:
        return self.table["name"]


@dataclass
class Piece:
    """What one file gave."""

    part: str
    file: EdgeFile
    triples: NDArray  # [T, 3] int32, as the interners number them
    times: NDArray | None
    first_line: int


@dataclass
class Gathered:
    relation_names: tuple[str, ...]  # for the files of pairs, in turn
    entities: Interner = field(default_factory=Interner)
    relations: Interner = field(default_factory=Interner)
    attributes: Attributes = field(default_factory=Attributes)
    pieces: list[Piece] = field(default_factory=list)
    negatives: list[pl.DataFrame] = field(default_factory=list)  # by name, with their `split`
    rows: int = 0

    def __post_init__(self) -> None:
        self.memory = free_memory()

    def read(self, part: str, paths: list[Path], config: ReadingConfig, verbatim: bool) -> None:
        for number, path in enumerate(paths, 1):
            with open_table(path, config, has_edge_header, verbatim=verbatim) as table:
                if not table.top:
                    continue
                file = EdgeFile(table, config, self._next_relation(), held_out=part != "train")
                batches = file.facts(self.attributes)
                if table.statements and len(paths) > 1:  # each file has blank nodes of its own
                    own = pl.col("head", "tail").str.replace("^_:", f"_:{number}-")
                    batches = (rows.with_columns(own) for rows in batches)
                self.pieces.append(self._encode(part, file, batches))

    def check_relation_names(self) -> None:
        files, names = self._files_of_pairs(), len(self.relation_names)
        if names and not files:
            raise UserError("Every file has a column for its relation. Drop --relation.")
        if names > 1 and names != files:
            raise UserError(f"--relation is given {names} times, for {files} files of pairs.")

    def _files_of_pairs(self) -> int:
        return sum("relation" not in piece.file.places for piece in self.pieces)

    def _next_relation(self) -> str | None:
        names = self.relation_names
        return (
            canonical(names[min(self._files_of_pairs(), len(names) - 1)]).strip() if names else None
        )

    def _encode(self, part: str, file: EdgeFile, batches: Iterable[pl.DataFrame]) -> Piece:
        arrays, times, first_line = [np.empty((0, 3), np.int32)], [np.empty(0)], 0
        for rows in _joined(batches):
            false = pl.col("false") | part.endswith("negatives")
            if len(wrong := rows.filter(false)):
                split = "given" if part == "negatives" else part.removesuffix("_negatives")
                self.negatives.append(wrong.select(pl.col(ROLES) + "", split=pl.lit(split)))
                rows = rows.filter(~false)
            head, tail = self.entities.ids(pl.concat([rows["head"], rows["tail"]])).reshape(2, -1)
            arrays.append(np.stack([head, self.relations.ids(rows["relation"]), tail], 1))
            times += [rows["time"].to_numpy()] if "time" in rows.columns else []
            first_line = first_line or (rows["line"][0] if len(rows) else 0)
            self.rows += len(rows) + len(wrong)
            names = self.entities.bytes + self.relations.bytes
            check_memory(file.table.path, self.rows, len(self.entities.table), names, self.memory)
        when = np.concatenate(times) if "time" in file.places else None
        return Piece(part, file, np.concatenate(arrays), when, first_line)


def _joined(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Fewer and larger batches, since each lookup indexes every name so far."""
    waiting, size = [], 0.0
    for rows in batches:
        waiting.append(rows)
        size += rows.estimated_size() + 48 * len(rows)
        if size > BATCH_BYTES:
            yield pl.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)
