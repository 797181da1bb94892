"""Generated graphs of real ones' size and skew, as folders of splits."""

import numpy as np
import polars as pl

HELD_OUT = 5000


def _write(folder, head, relation, tail, triples):
    rows = pl.DataFrame({"h": head, "r": relation, "t": tail}).unique(maintain_order=True)
    kinds = zip("hrt", ["An_entity", "relation", "An_entity"], strict=True)
    rows = rows.select(pl.format(f"{kind}_{{}}", column).alias(column) for column, kind in kinds)
    assert len(rows) >= triples + 2 * HELD_OUT
    folder.mkdir()
    parts = {
        "train": rows[:triples],
        "valid": rows[-HELD_OUT:],
        "test": rows[-2 * HELD_OUT : -HELD_OUT],
    }
    for split, part in parts.items():
        part.write_csv(folder / f"{split}.txt", separator="\t", include_header=False)
    return folder


def skewed_ends(draw, entities, count, hub_share):
    """Heads are mildly skewed and tails follow Zipf's law, with one much larger hub.

    Most tails lie in their head's community, so that held-out triples have nearby answers.
    """
    head = (entities * draw.random(count) ** 1.3).astype(np.int64)
    head[:entities] = np.arange(entities)
    famous = (np.exp(draw.random(count) * np.log(entities)) - 1).astype(np.int64)
    nearby = (head // 500 * 500 + 500 * draw.random(count) ** 2).astype(np.int64) % entities
    tail = np.where(draw.random(count) < 0.3, famous, nearby)
    tail[draw.random(count) < hub_share] = 0
    return head, tail


def yago_like(folder, scale=1):
    """YAGO3-10 has 123,182 entities, 37 relations, and a largest degree of 61,044."""
    draw, triples = np.random.default_rng(0), 1_079_040
    count = int(1.12 * triples * scale)
    head, tail = skewed_ends(draw, 123_182 * scale, count, 0.75 * 61_044 / triples)
    relation = (37 * draw.random(count) ** 3).astype(np.int64)
    return _write(folder, head, relation, tail, triples * scale)


def wikikg2_like(folder):
    """2.5 million entities, 17 million triples, 535 relations, and a hub of a million edges.

    Relations are drawn by Zipf's law, whatever the entities, so hardly two profiles are equal.
    """
    draw, count = np.random.default_rng(0), 17_800_000
    head, tail = skewed_ends(draw, 2_500_000, count, 0.07)
    relation = (np.exp(draw.random(count) * np.log(536)) - 1).astype(np.int64)
    return _write(folder, head, np.where(tail == 0, 0, relation), tail, 17_000_000)
