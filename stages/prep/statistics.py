"""The figures that tell what kind of graph a dataset is."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgrctl.graph.distances import FARTHEST, LABELS, hops
from kgrctl.stage import Values

from .overlap import Overlap

MIRRORED = 0.7  # share of a relation's triples whose reverse must be present
SAMPLE = 256


def statistics(splits: dict[str, NDArray], entities: int, relations: pl.Series) -> Values:
    train = splits["train"]
    degree = np.bincount(train[:, ::2].ravel(), minlength=entities)
    mirrors = {(relations[a], relations[b]) for a, b in _mirrors(train, len(relations))}
    return {
        "degree": {
            "median": float(np.median(degree)),
            "mean": round(float(degree.mean()), 2),
            "max": int(degree.max()),
            "of_a_neighbour": round(float(degree @ degree / degree.sum()), 2),
        },
        "entities_not_in_train": int((degree == 0).sum()),
        "symmetric": sorted(a for a, b in mirrors if a == b),
        "inverse": sorted([a, b] for a, b in mirrors if a < b and (b, a) in mirrors),
        **{
            f"{split}_hops": _distances(train, splits[split], entities)
            for split in ("valid", "test")
        },
    }


def _mirrors(train: NDArray, relations: int) -> list[tuple[int, int]]:
    """The pairs (r, s) for which r(a, b) usually comes with s(b, a)."""
    overlap = Overlap(train, relations)
    counts = overlap.counts[1]
    usual = counts.data >= np.maximum(MIRRORED * overlap.sizes[counts.row], 2)
    return list(zip(counts.row[usual].tolist(), counts.col[usual].tolist(), strict=True))


def _distances(train: NDArray, held_out: NDArray, entities: int) -> dict[str, float]:
    """The share of sampled triples whose ends are so many hops apart in the training graph."""
    if not len(held_out):
        return {}
    sample = held_out[np.random.default_rng(0).permutation(len(held_out))[:SAMPLE]]
    counts = np.bincount(hops(train, sample, entities), minlength=FARTHEST + 2)[1:]
    return {name: round(float(n) / len(sample), 3) for name, n in zip(LABELS, counts, strict=True)}
