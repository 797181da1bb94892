"""The figures that tell what kind of graph a dataset is."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgrctl.reading.config import ROLES
from kgrctl.stage import Values

MIRRORED = 0.7  # share of a relation's triples whose reverse must be present
FARTHEST, SAMPLE = 5, 256


def profile(splits: dict[str, NDArray], entities: int, relations: pl.Series) -> Values:
    train = splits["train"]
    degree = np.bincount(train[:, ::2].ravel(), minlength=entities)
    mirrors = [(relations[a], relations[b]) for a, b in _mirrors(train)]
    return {
        "degree": {
            "median": float(np.median(degree)),
            "mean": round(float(degree.mean()), 2),
            "max": int(degree.max()),
            "of_a_neighbour": round(float(degree @ degree / degree.sum()), 2),
        },
        "entities_not_in_train": int((degree == 0).sum()),
        "symmetric": [a for a, b in mirrors if a == b],
        "inverse": [[a, b] for a, b in mirrors if a < b and (b, a) in mirrors],
        **{
            f"{split}_hops": _distances(train, splits[split], entities)
            for split in ("valid", "test")
        },
    }


def _mirrors(train: NDArray) -> list[tuple[int, int]]:
    """The pairs (r, s) for which r(a, b) usually comes with s(b, a)."""
    facts = pl.DataFrame(train, list(ROLES), orient="row").filter(pl.col("head") != pl.col("tail"))
    both = facts.join(facts, left_on=["head", "tail"], right_on=["tail", "head"])
    counts = both.group_by("relation", "relation_right").len().sort("relation", "relation_right")
    sizes = np.bincount(facts["relation"].to_numpy())
    return [(r, s) for r, s, count in counts.rows() if count >= max(MIRRORED * sizes[r], 2)]


def _distances(train: NDArray, held_out: NDArray, entities: int) -> dict[str, float]:
    """The share of sampled triples whose ends are so many hops apart in the training graph.

    All the searches run at once: each entity holds one bit per sampled triple.
    """
    if not len(held_out):
        return {}
    sample = held_out[np.random.default_rng(0).permutation(len(held_out))[:SAMPLE]]
    word, place = np.divmod(np.arange(len(sample)), 64)
    bit = np.uint64(1) << place.astype(np.uint64)
    reached = np.zeros((word[-1] + 1, entities), dtype=np.uint64)
    np.bitwise_or.at(reached, (word, sample[:, 0]), bit)
    head, tail = (np.ascontiguousarray(train[:, i], dtype=np.intp) for i in (0, 2))
    shares, within = {}, 0.0
    for hops in range(1, FARTHEST + 1):
        for bits in reached if within < 1 else ():
            from_heads, from_tails = bits[head], bits[tail]
            for target, arriving in ((tail, from_heads), (head, from_tails)):
                (some,) = arriving.nonzero()
                np.bitwise_or.at(bits, target[some], arriving[some])
        share = float((reached[word, sample[:, 2]] & bit > 0).mean())
        shares[str(hops)], within = round(share - within, 3), share
    return shares | {"more": round(1 - within, 3)}
