"""Give names their final ids, merge duplicates, and complete the splits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
from loguru import logger
from numpy.typing import NDArray

from kgrctl.errors import UserError
from kgrctl.stage import Values

from . import splitting
from .config import PrepConfig
from .gather import Piece
from .limits import check_limits

SPLITS = ("train", "valid", "test")


@dataclass
class Assembled:
    entities: dict[str, pl.Series]  # by prefix: "", and "ind_" for an inductive second graph
    relations: pl.Series
    splits: dict[str, NDArray]
    counts: Values


def assemble(
    pieces: list[Piece],
    entities: pl.Series,
    relations: pl.Series,
    config: PrepConfig,
    as_published: bool,
) -> Assembled:
    """`entities` and `relations` name the ids in the pieces, whose triples are used up."""
    relations, relation_id = _vocabulary(relations, np.ones(len(relations), bool))
    graph, duplicates, overlap = Assembled({}, relations, {}, {}), 0, 0
    inductive = any(piece.part == "ind_train" for piece in pieces)
    for prefix in ("", "ind_") if inductive else ("",):
        parts = {x: [piece for piece in pieces if piece.part == prefix + x] for x in SPLITS}
        used = np.zeros(len(entities), bool)
        for piece in (piece for found in parts.values() for piece in found):
            used[piece.triples[:, 0]] = used[piece.triples[:, 2]] = True
        graph.entities[prefix], entity_id = _vocabulary(entities, used)
        check_limits(count := int(used.sum()), len(relations))
        packing, keys = _Packing(count, len(relations)), {}
        for split, found in parts.items():
            packed = packing.pack(found, entity_id, relation_id)
            if split == "train" and config.split_by and not prefix:
                keys[split], times = _earliest(packed, found)
            else:
                keys[split] = _distinct(packed)
            duplicates += len(packed) - len(keys[split])
            del packed
        overlap += _separate(keys, drop=not as_published)
        splits = {split: packing.unpack(keys.pop(split)) for split in SPLITS}
        if not prefix:
            splits = _complete(splits, times if config.split_by else None, graph, config, inductive)
        graph.splits |= {prefix + split: triples for split, triples in splits.items()}
    if config.keep < 1:
        train = graph.splits["train"]
        graph.splits["train"] = train[splitting.thin(train, config.keep, config.seed)]
    if overlap:
        fate = "as published" if as_published else "and were left only in the earlier one"
        logger.warning("{} held-out triples are also in an earlier split, {}", overlap, fate)
    graph.counts = {f"{prefix}entities": len(names) for prefix, names in graph.entities.items()}
    graph.counts |= {"relations": len(relations)} | {k: len(v) for k, v in graph.splits.items()}
    graph.counts |= {"duplicates": duplicates, "overlap": overlap}
    return graph


def _vocabulary(names: pl.Series, used: NDArray) -> tuple[pl.Series, NDArray]:
    """Ids follow the sorted names, so they depend on neither line order nor split."""
    ids, kept = np.zeros(len(names), np.int64), names.filter(used)
    ids[used] = kept.rank("dense").to_numpy() - 1
    first = np.zeros(ids.max(initial=-1) + 1, np.int64)
    first[ids[used]] = np.arange(len(kept))
    return kept.gather(first).alias("name"), ids


@dataclass(frozen=True)
class _Packing:
    """A triple as one integer, which sorts as the triple does."""

    entities: int
    relations: int

    def pack(self, pieces: list[Piece], entity_id: NDArray, relation_id: NDArray) -> NDArray:
        parts = [np.empty(0, np.int64)]
        for piece in pieces:
            head, relation, tail = piece.triples.T
            keys = entity_id[head] * self.relations + relation_id[relation]
            parts.append(keys * self.entities + entity_id[tail])
            piece.triples = piece.triples[:0].copy()
        return np.concatenate(parts)

    def unpack(self, keys: NDArray) -> NDArray:
        triples = np.empty((len(keys), 3), np.int32)
        keys, triples[:, 2] = np.divmod(keys, max(self.entities, 1))
        triples[:, 0], triples[:, 1] = np.divmod(keys, self.relations)
        return triples


def _distinct(keys: NDArray) -> NDArray:
    keys.sort()
    return keys[np.diff(keys, prepend=-1) != 0]


def _earliest(keys: NDArray, pieces: list[Piece]) -> tuple[NDArray, NDArray]:
    """The distinct triples, and when each was first stated."""
    if len({piece.file.times_are_dates for piece in pieces} - {None}) > 1:
        raise UserError("--split-by finds dates in one file, and numbers in another.")
    times = np.concatenate([piece.times for piece in pieces if piece.times is not None])
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order[starts]], np.minimum.reduceat(times[order], starts)


def _separate(keys: dict[str, NDArray], *, drop: bool) -> int:
    """Count the held-out triples that an earlier split has too, and perhaps drop them."""
    overlap = 0
    for place, split in enumerate(SPLITS[1:], 1):
        seen = np.zeros(len(keys[split]), bool)
        for earlier in (keys[name] for name in SPLITS[:place] if len(keys[name])):
            seen |= earlier.take(earlier.searchsorted(keys[split]), mode="clip") == keys[split]
        overlap += int(seen.sum())
        keys[split] = keys[split][~seen] if drop else keys[split]
    return overlap


def _complete(
    splits: dict[str, NDArray],
    times: NDArray | None,
    graph: Assembled,
    config: PrepConfig,
    inductive: bool,
) -> dict[str, NDArray]:
    """Carve the missing splits out of train."""
    absent = [split for split in SPLITS[1 : 3 - inductive] if not len(splits[split])]
    if not absent:
        return splits
    triples, relations = splits["train"], graph.relations
    if times is not None:
        side = splitting.hold_out_latest(triples, times, len(absent), config.holdout)
    else:
        hashes = (splitting.name_hashes(x, config.seed) for x in (graph.entities[""], relations))
        side = splitting.hold_out(triples, *hashes, splits=len(absent), share=config.holdout)
    splits = splits | {split: triples[side == i] for i, split in enumerate(["train", *absent])}
    if (side == splitting.UNRANKED).any():
        splits["unranked"] = triples[side == splitting.UNRANKED]
    if config.holdout and (empty := [split for split in absent if not len(splits[split])]):
        why = (
            "too few dates" if config.split_by else "training needs the triples to cover all names"
        )
        logger.warning("Nothing can be held out for {}: {}", " or ".join(empty), why)
    return splits
